"""Contracts of the embedded SuperLink and the node's connection, on a private loopback port."""

import socket
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, RecordDict
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, RegisterNodeFleetRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from tnfl_flower._flower import superlink
from tnfl_flower._flower.keys import generate_node_key, load_node_key, serialize_public_node_key
from tnfl_flower._flower.serde import deserialize_content, serialize_content
from tnfl_flower._flower.supernode import FleetConnection, is_activation_rejected
from tnfl_flower.deployment.coordinator.certificate import create_certificate

CONTENT = RecordDict(
    {"arrays": ArrayRecord([np.arange(6.0)]), "config": ConfigRecord({"data": b"\x00\xff"})}
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A SuperLink with the connected nodes "a" and "b", whose message limit is 1 MB."""
    paths = [tmp_path_factory.mktemp("tls") / name for name in ("server.crt", "server.key")]
    for path, pem in zip(paths, create_certificate("127.0.0.1"), strict=True):
        path.write_bytes(pem)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    keys = {name: load_node_key(generate_node_key()) for name in "ab"}
    public_keys = {name: serialize_public_node_key(key) for name, key in keys.items()}
    address, certificate = f"{host}:{port}", paths[0].read_text()
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(
            superlink, "LONG_POLL_SECONDS", 0.05
        )
        link = stack.enter_context(superlink.run_superlink(public_keys, (host, port), *paths))
        nodes = {
            name: stack.enter_context(FleetConnection(address, certificate, key, 1).open())
            for name, key in keys.items()
        }
        yield SimpleNamespace(
            link=link, nodes=nodes, keys=keys, address=address, certificate=certificate
        )


def echo_request(message):
    return Message(message.content, reply_to=message)


def reject_request(message, error):
    return Message(Error(100, str(error)), reply_to=message)


def assert_no_request(node):
    node.serve_request(*[lambda *_: pytest.fail("The node received a message.")] * 2)


def open_client(client_type, server, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=server.certificate)
    interceptors = [NodeAuthHttpInterceptor(key, key.public_key())]
    return client_type(f"https://{server.address}", interceptors=interceptors, verify=context)


def test_content_serialization_round_trips():
    content = deserialize_content(serialize_content(CONTENT))
    assert content["config"]["data"] == b"\x00\xff"
    assert content["arrays"].to_numpy_ndarrays()[0].tolist() == [0, 1, 2, 3, 4, 5]


def test_request_is_delivered_once_to_its_node_and_its_objects_are_freed(server):
    message_id = server.link.send_message("a", "query.echo", CONTENT)
    assert_no_request(server.nodes["b"])
    assert server.link.get_reply(message_id) is None
    server.nodes["a"].serve_request(echo_request, reject_request)
    assert_no_request(server.nodes["a"])
    reply = server.link.get_reply(message_id)
    assert serialize_content(reply.content) == serialize_content(CONTENT)
    server.link.delete_message(message_id)
    assert len(server.link.object_store) == 0


def test_node_rejects_a_message_over_its_limit(server):
    content = RecordDict({"config": ConfigRecord({"data": bytes(2 * 10**6)})})
    message_id = server.link.send_message("a", "query.echo", content)
    server.nodes["a"].serve_request(echo_request, reject_request)
    assert "limit of 1 MB" in server.link.get_reply(message_id).error.reason
    server.link.delete_message(message_id)


@pytest.mark.parametrize("field", ["_dst_node_id", "_reply_to_message_id"])
def test_node_cannot_address_another_node_or_reply_for_it(server, field):
    link = server.link
    message_ids = {name: link.send_message(name, "query.echo", CONTENT) for name in "ab"}
    values = {"_dst_node_id": link.node_ids["b"], "_reply_to_message_id": message_ids["b"]}

    def misaddress_reply(message):
        reply = echo_request(message)
        reply.metadata.__dict__[field] = values[field]
        return reply

    server.nodes["a"].serve_request(misaddress_reply, reject_request)
    for message_id in message_ids.values():
        assert link.get_reply(message_id) is None
        link.delete_message(message_id)
    assert_no_request(server.nodes["b"])


def test_restarted_node_reconnects_at_once(server):
    node_id = server.link.node_ids["a"]
    count = server.link.connection_counts[node_id]
    with FleetConnection(server.address, server.certificate, server.keys["a"], 1).open():
        assert server.link.connection_counts[node_id] == count + 1


def test_unregistered_node_is_rejected(server):
    key = load_node_key(generate_node_key())
    public_key = serialize_public_node_key(key).encode()
    with open_client(FleetHttpClient, server, key) as client:
        for call, request in (
            (client.RegisterNode, RegisterNodeFleetRequest(public_key=public_key)),
            (
                client.PullMessages,
                PullMessagesRequest(node=Node(node_id=server.link.node_ids["a"])),
            ),
            (
                client.ActivateNode,
                ActivateNodeRequest(public_key=public_key, heartbeat_interval=30),
            ),
        ):
            with pytest.raises(httpx.HTTPStatusError) as error:
                call(request)
            assert is_activation_rejected(error.value) == isinstance(request, ActivateNodeRequest)
    assert len(server.link.nodes) == 2


def test_control_api_and_plain_http_are_not_served(server):
    with open_client(ControlHttpClient, server, server.keys["a"]) as client:
        for call, request in (
            (client.StartRun, StartRunRequest()),
            (client.RegisterNode, RegisterNodeRequest()),
        ):
            with pytest.raises(httpx.HTTPStatusError, match="404"):
                call(request)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{server.address}/health", trust_env=False)
