"""The default method, whose linear path is derived in closed form."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.helpers import (
    add_split_column,
    load_test_centers,
)
from tests.support.replay import fit_replay, prepare_sites
from tnfl_clients.clock import create_model
from tnfl_clients.learners.closed_form import REGULARIZATION_GRID, TargetPosterior
from tnfl_flower import simulate, train
from tnfl_strategies.protocol.configs import TrainingConfig


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize("atypical", ["15 subjects", "all 18"])
def test_atypical_center_does_not_increase_error(atypical, position):
    table = add_split_column(simulate(centers=3, people=2000, features=40))
    chosen = (
        table.index[:15]
        if atypical == "15 subjects"
        else (table["age"] - 18).abs().nsmallest(40).index
    )
    extra, table = table.loc[chosen].assign(center="atypical"), table.drop(chosen)
    if atypical == "all 18":
        extra["age"] = 18
    route = ["site-1", "site-2", "site-3"]
    without = train(table, route=route).clock
    route.insert(position, "atypical")
    within = train(pd.concat([table, extra]), route=route).clock
    test = table.query("split == 'test'")
    errors = [np.abs(clock.predict(test) - test["age"]).mean() for clock in (within, without)]
    assert errors[0] < 1.02 * errors[1]


def test_first_center_of_one_age_is_predicted_at_that_age():
    table = simulate(centers=3, people=600, features=500)
    table.loc[table["center"] == "site-1", "age"] = 18
    table.loc[table["center"] == "site-1", table.columns[4:]] += 1
    preprocessor, (rows, *_) = prepare_sites(table)
    posterior = TargetPosterior(fit_replay(preprocessor, [rows]), preprocessor.tensors["partial"])
    clock = create_model(preprocessor, TrainingConfig().architecture)
    for config in REGULARIZATION_GRID:
        posterior.set_linear_weights(config, clock)
        assert (clock.predict(rows.inputs) - 18).abs().mean() < 1.5


@pytest.mark.parametrize(("unit", "factor"), [("months", 0.3), ("days", 365)])
def test_error_is_invariant_to_target_unit(table, result, unit, factor):
    scaled = train(table.assign(age=table["age"] * factor), unit=unit)
    assert scaled.mae / factor == pytest.approx(result.mae, rel=0.04)


def test_experts_carry_the_prediction_and_routing_follows_age(table, result):
    model = result.clock.model
    rows = load_test_centers(table.assign(center="all"))[0].dataset
    with torch.no_grad():
        network = model.models[""].eval()
        mixture = network(network.project_inputs(model.preprocessor.transform(rows)))
    weights = mixture.log_weights.exp()
    np.testing.assert_allclose(
        (weights * mixture.expert_predictions).sum(1), model.predict(rows), atol=1e-3
    )
    assert np.corrcoef(weights @ torch.arange(10.0), rows.target)[0, 1] > 0.9
    assert weights.argmax(1).unique().numel() == 10
