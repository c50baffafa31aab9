import pytest

from tests.support.deployments import CHAIN, provision_chain
from tnfl_flower import TnflError
from tnfl_flower.deployment.coordinator.store import CoordinatorStore


@pytest.mark.parametrize(
    ("card_changes", "options", "message"),
    [
        ({}, {"drop": "site-9"}, "'site-9' is not registered"),
        ({}, {"drop": "site-1,site-2"}, "at least two sites"),
        ({}, {"method": "pooled"}, "cannot be deployed"),
        ({"unit": "days"}, {}, "different targets"),
        ({"features": ["PROTEIN_0000", "protein_0001"]}, {}, "another letter case"),
        ({"features": ["other"]}, {}, "'site-1' shares no feature"),
    ],
)
def test_an_impossible_plan_is_rejected(tmp_path, card_changes, options, message):
    coordinator, (site, *_) = provision_chain(tmp_path)
    card = coordinator.settings.cards["site-1"].model_copy(update=card_changes)
    coordinator.register(card.sign(site.keys))
    with pytest.raises(TnflError, match=message):
        coordinator.build_plan(CHAIN, options)


def test_a_card_cannot_replace_or_reuse_keys_silently(tmp_path):
    coordinator, _ = provision_chain(tmp_path)
    card = coordinator.settings.cards["site-1"]
    with pytest.raises(TnflError, match="registered with other keys"):
        coordinator.register(card.model_copy(update={"name": "site-2"}))
    with pytest.raises(TnflError, match="has the keys of 'site-1'"):
        coordinator.register(card.model_copy(update={"name": "site-4"}))


def test_a_new_address_keeps_the_cards_and_needs_a_new_plan(tmp_path):
    path = provision_chain(tmp_path)[0].path
    coordinator = CoordinatorStore.create(path, "localhost:8443", overwrite=True)
    assert list(coordinator.settings.cards) == ["site-1", "site-2", "site-3"]
    with pytest.raises(TnflError, match="earlier certificate"):
        coordinator.load_plan()
