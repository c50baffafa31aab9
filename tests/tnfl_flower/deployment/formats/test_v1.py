"""Format 1, against the files that release 0.1.0 wrote."""

import json

import pytest

from tests.support.deployments import FORMAT_1_DIRECTORY, FORMAT_1_PLAN_ID
from tnfl_clients.serialization import read_header
from tnfl_flower import TnflError
from tnfl_flower.deployment.formats import v1

NARROW = {"width": 8.0, "feedforward": 8.0, "experts": 3.0, "expert_width": 4.0}


@pytest.mark.parametrize(
    ("document_type", "name"),
    [
        (v1.SiteCard, "site-2/card.json"),
        (v1.Secrets, "site-2/keys.secret"),
        (v1.Plan, "coordinator/plan.json"),
        (v1.CoordinatorSettings, "coordinator/coordinator.json"),
        (v1.Status, "coordinator/status.json"),
    ],
)
def test_documents_serialize_to_their_stored_bytes(document_type, name):
    path = FORMAT_1_DIRECTORY / name
    assert document_type.read(path).to_bytes() == path.read_bytes()


def test_fingerprints_equal_those_that_the_release_recorded():
    plan = v1.Plan.read(FORMAT_1_DIRECTORY / "coordinator/plan.json")
    peers = json.loads((FORMAT_1_DIRECTORY / "site-2/site.json").read_text())["peers"]
    assert plan.fingerprint == FORMAT_1_PLAN_ID
    assert plan.cards["site-1"].fingerprint == peers["site-1"]["fingerprint"]


@pytest.mark.parametrize(
    ("clock", "settings"),
    [
        ("default", {"overrides": NARROW}),
        ("paper", {"preset": "paper-ukb", "overrides": NARROW | {"epochs": 2.0}}),
        ("local", {"method": "local", "backbone": "linear"}),
        ("xgboost", {"backbone": "xgboost"}),
        ("mlp", {"backbone": "mlp", "overrides": {"mlp_width": 8.0, "width": 8.0}}),
    ],
)
def test_a_plan_gives_the_architecture_that_the_release_stored(clock, settings):
    plan = v1.Plan.read(FORMAT_1_DIRECTORY / "coordinator/plan.json")
    plan = plan.model_copy(update={"stored_settings": v1.DEFAULT_SETTINGS | settings})
    header = read_header((FORMAT_1_DIRECTORY / f"clocks/{clock}.safetensors").read_bytes())
    assert plan.get_architecture() == json.loads(header)["architecture"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"training_people": 35}, "changed after its site signed it"),
        ({"comment": ""}, "is corrupt, or is not a site's card"),
        ({"format": "1"}, "is corrupt"),
        ({"format": 3}, "needs a newer tnfl"),
    ],
)
def test_a_changed_card_is_rejected(tmp_path, change, message):
    card = json.loads((FORMAT_1_DIRECTORY / "site-2/card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card | change))
    with pytest.raises(TnflError, match=message):
        v1.SiteCard.read(tmp_path / "card.json")
