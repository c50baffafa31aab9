"""Flower's SuperLink in the coordinator's process, with only its Fleet API exposed.

The nodes and the run are registered in memory, so there is no Control API to protect.
"""

import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import anyio.to_thread
import uvicorn
from flwr.app import Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import (
    HEARTBEAT_MIN_INTERVAL,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
)
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable import inflatable_object, inflatable_utils
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.main import create_app
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tnfl_flower._flower.grid import set_task_identity
from tnfl_strategies.protocol.errors import TnflError

LONG_POLL_SECONDS = 5.0
MAX_OBJECT_BYTES, MAX_REQUEST_BYTES = 2**31, 2**22
"""Body size limits of a request that uploads one object of a message, and of any other request."""


@dataclass
class _PendingRequest:
    center: str
    is_delivered: bool = False
    reply_id: str = ""


class EmbeddedSuperLink(InMemoryLinkState):
    """The state of a SuperLink with one run, for the public node keys (PEM) by center name.

    Attributes
    ----------
    node_ids
        Node id by center name.
    connection_counts
        Number of times that each node id has connected.
    last_contact_times
        `time.monotonic()` at each node id's latest connection or heartbeat.
    """

    def __init__(self, node_keys: Mapping[str, str]) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self.condition, self.closed = threading.Condition(), threading.Event()
        self.connection_counts: Counter[int] = Counter()
        self.last_contact_times: dict[int, float] = {}
        self._requests: dict[str, _PendingRequest] = {}
        owner, federation = (NOOP_FLWR_AID, NOOP_ACCOUNT_NAME), NOOP_FEDERATION_ID
        self.node_ids = {
            name: self.create_node(*owner, key.encode(), HEARTBEAT_MIN_INTERVAL)
            for name, key in sorted(node_keys.items())
        }
        self.run_id = self.create_run(
            "tnfl/tnfl", None, None, {}, federation, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.task_id = self.get_run(run_ids=[self.run_id])[0].primary_task_id or 0
        self.claim_task(self.task_id)
        self.activate_task(self.task_id)
        set_task_identity(self.run_id, self.task_id)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Admit an authenticated node at once. Flower rejects a restarted node for a minute."""
        with self.condition:
            self.deactivate_node(node_id)
            self.connection_counts[node_id] += 1
            self.last_contact_times[node_id] = time.monotonic()
            self.condition.notify_all()
            return super().activate_node(node_id, heartbeat_interval)

    def acknowledge_node_heartbeat(self, node_id: int, heartbeat_interval: float) -> bool:
        self.last_contact_times[node_id] = time.monotonic()
        return super().acknowledge_node_heartbeat(node_id, heartbeat_interval)

    def get_messages(self, *, dst_node_id: int, **filters: Any) -> list[Message]:
        """Serve a node's pull by long polling, and deliver each request once."""
        connection = self.connection_counts[dst_node_id]
        deadline = time.monotonic() + LONG_POLL_SECONDS
        with self.condition:
            while self.connection_counts[dst_node_id] == connection and not self.closed.is_set():
                for message in super().get_messages(dst_node_id=dst_node_id):
                    if not (request := self._requests[message.metadata.message_id]).is_delivered:
                        request.is_delivered = True
                        return [message]
                if not self.condition.wait(deadline - time.monotonic()):
                    break
        return []

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Accept from a node only the first reply to a pending request addressed to that node.

        Flower would also relay a message from one node to another, as if it were a request.
        """
        metadata = message.metadata
        edge = metadata.src_node_id, metadata.dst_node_id
        with self.condition:
            request = self._requests.get(metadata.reply_to_message_id)
            if request is None or request.reply_id:
                return False, []
            if edge != (self.node_ids[request.center], SUPERLINK_NODE_ID):
                return False, []
            request.reply_id = metadata.message_id
            return super().store_message_and_object_tree(message, object_tree, session_id)

    def send_message(self, center: str, message_type: str, content: RecordDict) -> str:
        """Queue a request for `center`, and return its message id."""
        # An `InProcessGrid` in this process sets another identity.
        set_task_identity(self.run_id, self.task_id)
        message = Message(content, self.node_ids[center], message_type)
        # The objects are stored first, so that the node never waits for one.
        with inflatable_object.no_object_id_recompute():
            message.metadata.__dict__["_message_id"] = message_id = message.object_id
            self._store_generated_message(message)
        with self.condition:
            self._requests[message_id] = _PendingRequest(center)
            if not self.store_messages([remove_content_from_message(message)])[0]:
                raise TnflError("The SuperLink has ended the run. Run `tnfl coordinator resume`.")
            self.condition.notify_all()
        return message_id

    def get_reply(self, message_id: str) -> Message | None:
        """Return the reply to a pending request, or None until all its objects have arrived."""
        request, store = self._requests[message_id], self.object_store
        try:
            tree = inflatable_object.iterate_object_tree(store.get_object_tree(request.reply_id))
        except NoObjectInStoreError:
            return None
        objects = {node.object_id: store.get(node.object_id) or b"" for node in tree}
        if not all(objects.values()):
            return None
        try:
            reply = inflatable_utils.inflate_object_from_contents(request.reply_id, objects)
        except LookupError, TypeError, ValueError:
            reply = None
        if not isinstance(reply, Message):
            raise TnflError(f"Center {request.center!r} sent a malformed reply.")
        return reply

    def delete_message(self, message_id: str) -> None:
        """Cancel a pending request, and free its objects and those of its reply."""
        with self.condition:
            self.cancel_messages(message_ids=[message_id, self._requests.pop(message_id).reply_id])


@contextmanager
def run_superlink(
    node_keys: Mapping[str, str], address: tuple[str, int], certificate_path: Path, key_path: Path
) -> Iterator[EmbeddedSuperLink]:
    """Serve the Fleet API at `address` in a thread, always with TLS and node authentication."""
    link, app = EmbeddedSuperLink(node_keys), create_app()
    app.state.linkstate_factory = SimpleNamespace(state=lambda: link)
    app.state.enable_supernode_auth = True
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise TnflError(f"Port {address[1]} cannot be opened: {error.strerror}.") from None
    config = uvicorn.Config(
        _restrict_to_fleet_api(app, len(node_keys)),
        ssl_certfile=certificate_path,
        ssl_keyfile=key_path,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=1,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
    )
    server = uvicorn.Server(config)

    def send_task_heartbeats() -> None:
        while not link.closed.wait(HEARTBEAT_MIN_INTERVAL):
            link.acknowledge_task_heartbeat(link.task_id)

    server_thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    server_thread.start()
    threading.Thread(target=send_task_heartbeats, daemon=True).start()
    try:
        yield link
    finally:
        server.should_exit = True
        with link.condition:
            link.closed.set()
            link.condition.notify_all()
        server_thread.join(5)
        listener.close()


def _restrict_to_fleet_api(app: ASGIApp, node_count: int) -> ASGIApp:
    async def filter_request(scope: Scope, receive: Receive, send: Send) -> None:
        # Each long poll occupies a worker thread.
        anyio.to_thread.current_default_thread_limiter().total_tokens = 40 + 4 * node_count
        path, length = scope["path"], dict(scope["headers"]).get(b"content-length", b"")
        max_bytes = MAX_OBJECT_BYTES if path.endswith("/push-object") else MAX_REQUEST_BYTES
        if not path.startswith("/v1/fleet/"):
            await Response(status_code=404)(scope, receive, send)
        elif not length.isdigit() or int(length) > max_bytes:
            await Response(status_code=413)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return filter_request
