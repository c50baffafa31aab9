"""Every hyperparameter that a configuration accepts changes its clock.

`patience` only matters if the error falls again after a rise, which other tests cover.
"""

import pytest

from tests.support.helpers import have_equal_weights
from tnfl_dann.hyperparameters import DEFAULT, NUMERIC_HYPERPARAMETERS
from tnfl_flower import dann_train, simulate, train
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

pytestmark = pytest.mark.slow
SHORT = {"epochs": 4, "cvae_epochs": 2, "fedavg_rounds": 3, "replay_tolerance": 15}


@pytest.fixture(scope="module")
def table():
    return simulate(centers=3, people=400, features=12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper-ukb"},
        {"method": "fedavg"},
        *({"backbone": name} for name in ("linear", "xgboost", "mlp", "transformer")),
    ],
    ids=str,
)
def test_each_active_hyperparameter_changes_weights(table, options):
    config = TrainingConfig(**options)
    active, ineffective = config.active_hyperparameters, []

    def train_with(*changes):
        overrides = {name: v for change in changes for name, v in change.items() if name in active}
        return train(table, overrides=overrides, **options)

    baseline = train_with(SHORT)
    for name in active:
        value = SHORT.get(name, getattr(config.hyperparameters, name))
        is_integer = Hyperparameters.model_fields[name].annotation is int
        new_value = 16 if "batch" in name else 2 * value if is_integer else value / 2 or 0.1
        changed = train_with(SHORT, {name: 1 if name == "epochs" else new_value})
        ineffective += [name] * have_equal_weights(baseline, changed)
    assert set(ineffective) <= {"patience", "fedavg_patience"}


def test_each_dann_hyperparameter_changes_predictions(table):
    short = {"epochs": 6, "steps": 5, "burn_in": 0, "components": 8, "filter_budget": 3}

    def predict_with(**changes):
        result = dann_train(table, alpha=1, filter="with", inner_folds=2, overrides=short | changes)
        return result.clock.predict(table)

    special_values = {"burn_in": 6, "filter_budget": 12, "filter_threshold": 0.95}
    baseline, ineffective = predict_with(), []
    for name, kind in NUMERIC_HYPERPARAMETERS.items():
        value = short.get(name, getattr(DEFAULT, name))
        new_value = special_values.get(name, value + 1 if kind is int else value / 2 or 0.1)
        ineffective += [name] * bool((predict_with(**{name: new_value}) == baseline).all())
    assert set(ineffective) <= {"patience"}
