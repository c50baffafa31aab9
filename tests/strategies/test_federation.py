import pytest
from flwr.app import Error

from tests.support.scripted_grid import ScriptedGrid
from tnfl_strategies import federation
from tnfl_strategies.federation import Federation
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import EvaluationRequest, Payload, PublicKeys, SiteMetadata
from tnfl_strategies.protocol.operations import DISCOVER
from tnfl_strategies.protocol.serde import REJECTED_ERROR_CODE, serialize_payload


def discover_sites(names, site_count):
    def respond(message):
        name, keys = names[message.metadata.dst_node_id], PublicKeys(sealing="", signing="")
        fields = {"site_count": site_count, "features": [], "training_subject_count": 5}
        return serialize_payload(SiteMetadata(name=name, keys=keys, **fields))

    return Federation.discover_sites(ScriptedGrid(list(names), respond))


def test_sites_are_ordered_by_name():
    assert list(discover_sites({2: "b", 9: "a"}, 2).node_ids.items()) == [("a", 9), ("b", 2)]


def test_duplicate_center_names_are_rejected():
    with pytest.raises(TnflError, match="Several nodes have the center name 'a'"):
        discover_sites({2: "a", 3: "a"}, 2)


def test_discovery_requires_the_announced_site_count(monkeypatch):
    monkeypatch.setattr(federation, "CONNECT_TIMEOUT", 0)
    with pytest.raises(TnflError, match="Only 2 of 3 nodes"):
        discover_sites({2: "a", 3: "b"}, 3)


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (None, "Center 'a' did not reply."),
        (Error(REJECTED_ERROR_CODE, "Public text."), "Public text."),
        (Error(2, "Traceback with a sample id"), "Center 'a' failed with Flower error 2."),
        (
            serialize_payload(EvaluationRequest(clock=b"")),
            "The message is not a valid SiteMetadata.",
        ),
    ],
)
def test_broadcast_raises_on_a_missing_or_invalid_reply(response, expected_message):
    with pytest.raises(TnflError) as error:
        Federation(ScriptedGrid([2], lambda _: response), {"a": 2}, {}).broadcast(
            DISCOVER, Payload()
        )
    assert str(error.value) == expected_message
