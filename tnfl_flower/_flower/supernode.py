"""A SuperNode's connection to the Fleet API, built on Flower's HTTP client."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from tnfl_flower._flower.keys import serialize_public_node_key
from tnfl_flower.address import is_loopback
from tnfl_strategies.protocol.errors import TnflError

HEARTBEAT_SECONDS = 2.0
CONNECTION_ERRORS = (
    httpx.HTTPError,
    inflatable_utils.ObjectPullError,
    inflatable_utils.ObjectPushError,
    ValueError,
)
"""Exceptions after which a node should reconnect."""


class FleetConnection:
    """A TLS connection to `address` that trusts only the PEM `certificate`.

    The node authenticates with `key`, and rejects a message of more than `max_megabytes`.
    """

    def __init__(
        self, address: str, certificate: str, key: EllipticCurvePrivateKey, max_megabytes: int
    ) -> None:
        self._public_key, self._max_megabytes = serialize_public_node_key(key), max_megabytes
        self._node, self._received_bytes = Node(), 0
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=certificate)
        interceptors = [NodeAuthHttpInterceptor(key, key.public_key())]
        self._fleet = FleetHttpClient(
            f"https://{address}", interceptors=interceptors, verify=context
        )
        # Flower's httpx client would follow a redirect to any host, and read a body of any size.
        self._fleet.close()
        self._fleet._client = httpx.Client(
            verify=context,
            timeout=60,
            trust_env=not is_loopback(address),
            event_hooks={"response": [self._enforce_size_limit]},
        )

    @contextmanager
    def open(self) -> Iterator[Self]:
        """Activate the node, and send heartbeats from a thread until the context exits."""
        closed, interval = threading.Event(), HEARTBEAT_MIN_INTERVAL

        def send_heartbeats() -> None:
            heartbeat = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=interval)
            while not closed.wait(HEARTBEAT_SECONDS):
                with suppress(*CONNECTION_ERRORS, RuntimeError, TnflError):
                    self._fleet.SendNodeHeartbeat(heartbeat)

        with self._fleet:
            key = self._public_key.encode()
            request = ActivateNodeRequest(public_key=key, heartbeat_interval=interval)
            self._node.node_id = self._fleet.ActivateNode(request).node_id
            threading.Thread(target=send_heartbeats, daemon=True).start()
            try:
                yield self
            finally:
                closed.set()

    def serve_request(
        self, handle: Callable[[Message], Message], reject: Callable[[Message, TnflError], Message]
    ) -> None:
        """Pull once. Reply with `handle`, or with `reject` to a malformed or oversized message."""
        self._received_bytes = 0
        response = self._fleet.PullMessages(PullMessagesRequest(node=self._node))
        for proto, tree in zip(response.messages_list, response.message_object_trees, strict=True):
            message = message_from_proto(proto)
            try:
                message.content = self._pull_content(message.metadata.run_id, tree)
            except TnflError as error:
                reply = reject(message, error)
            else:
                reply = handle(message)
            self._received_bytes = 0
            self._push_reply(reply)

    def _pull_content(self, run_id: int, tree: ObjectTree) -> RecordDict:
        pull_object = inflatable_protobuf_utils.make_pull_object_fn_protobuf(
            self._fleet.PullObject, self._node, run_id
        )
        try:
            return inflatable_utils.pull_and_inflate_object_from_tree(
                tree, pull_object, lambda _: None, return_type=Message
            ).content
        except LookupError, TypeError, ValueError, RecursionError:
            raise TnflError("The message is rejected: it is malformed.") from None

    def _push_reply(self, reply: Message) -> None:
        with inflatable_object.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            request = PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[inflatable_object.get_object_tree(reply)],
            )
            response = self._fleet.PushMessages(request)
            push_object = inflatable_protobuf_utils.make_push_object_fn_protobuf(
                self._fleet.PushObject, self._node, reply.metadata.run_id, response.session_id
            )
            objects = inflatable_object.get_all_nested_objects(reply)
            missing_ids = set(response.objects_to_push)
            inflatable_utils.push_objects(objects, push_object, object_ids_to_push=missing_ids)

    def _enforce_size_limit(self, response: httpx.Response) -> None:
        """Count a body before it is read. A compressed or unsized one counts as too large."""
        response.raise_for_status()
        length, max_bytes = response.headers.get("content-length", ""), self._max_megabytes * 10**6
        is_sized = length.isdecimal() and "content-encoding" not in response.headers
        self._received_bytes += int(length) if is_sized else max_bytes + 1
        if self._received_bytes > max_bytes:
            raise TnflError(
                f"The message is rejected: it exceeds the site limit of {self._max_megabytes} MB."
            )


def is_activation_rejected(error: Exception) -> bool:
    """Return whether `error` is the SuperLink's rejection of the node's key or timestamp."""
    return isinstance(error, httpx.HTTPStatusError) and "activate" in error.request.url.path
