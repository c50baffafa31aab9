import pytest

from tests.support.helpers import have_equal_weights
from tnfl_flower import TnflError, rehearse, train


def test_an_unknown_option_is_rejected(table):
    with pytest.raises(TnflError, match="rehearse has no option 'folds'"):
        rehearse(table, folds=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"method": "fedavg", "overrides": "fedavg_rounds=2"}, {"method": "local"}]
)
def test_the_baselines_give_the_clock_of_train(table, options):
    table = table[table["center"] != "site-3"]
    assert have_equal_weights(rehearse(table, threads=1, **options), train(table, **options))
