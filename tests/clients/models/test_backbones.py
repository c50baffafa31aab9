"""Training and storage of every backbone."""

import copy
from dataclasses import astuple
from itertools import islice
from typing import get_args

import numpy as np
import pytest
import sklearn.linear_model
import torch

from tests.support.helpers import (
    add_split_column,
)
from tests.support.replay import POLICY
from tnfl_clients.models.adam import Adam
from tnfl_clients.models.linear import Lasso
from tnfl_clients.models.xgboost import BoostedTrees
from tnfl_clients.preprocessing.preprocessor import WeightedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower import Clock, train
from tnfl_strategies.protocol.configs import ReplayKind
from tnfl_strategies.protocol.hyperparameters import (
    BackboneKind,
    Hyperparameters,
)


@pytest.fixture
def data():
    x = torch.randn(200, 12)
    return WeightedDataset(x, 3 * x[:, 0] - x[:, 1] + torch.randn(200) + 2, 0.5 + torch.rand(200))


@pytest.mark.parametrize("replay", get_args(ReplayKind))
@pytest.mark.parametrize("backbone", get_args(BackboneKind))
def test_each_backbone_learns_with_each_replay_and_round_trips(table, backbone, replay, tmp_path):
    # Identically distributed centers, because this does not test forgetting.
    table = add_split_column(table).assign(center=np.resize(list("ABC"), 600))
    overrides = {} if (backbone, replay) == ("agemoe", "moments") else {"epochs": 8}
    clock = train(table, backbone=backbone, replay=replay, overrides=overrides).clock
    test = table.query("split == 'test'")
    assert clock.score(test, test["age"]) > 0.6
    clock.save(tmp_path / "clock")
    assert Clock.load(tmp_path / "clock").predict_table(test).equals(clock.predict_table(test))


@pytest.mark.parametrize("backbone", ["agemoe", "linear", "mlp", "transformer"])
def test_fedavg_learns_with_each_backbone_that_has_weights(table, backbone):
    table["center"] = np.resize(list("ABC"), 600)
    overrides = {"fedavg_rounds": 10, "fedavg_epochs": 10}
    result = train(table, method="fedavg", backbone=backbone, overrides=overrides)
    assert result.mae < 0.5 * (table["age"] - table["age"].mean()).abs().mean()


def test_linear_backbone_converges_to_scikit_learns_lasso(data):
    actual = Lasso(12, 0, 1)
    list(islice(actual.iter_epochs(data, Hyperparameters(linear_l1=0.2), POLICY), 30))
    reference = sklearn.linear_model.Lasso(0.2, tol=1e-8).fit(
        *(c.double().numpy() for c in astuple(data))
    )
    np.testing.assert_allclose(
        actual.coefficients, [*reference.coef_, reference.intercept_], atol=1e-4
    )
    assert actual.coefficients.count_nonzero() == 3


def test_boosting_continues_from_received_trees(data):
    first, second = BoostedTrees(12, 0, 1), BoostedTrees(12, 0, 1)
    next(first.iter_epochs(data, Hyperparameters(), POLICY))
    second.set_state(first.get_state())
    next(second.iter_epochs(data, Hyperparameters(), POLICY))
    before, after = first.booster.get_dump(), second.booster.get_dump()
    assert after[:10] == before and len(after) == 20


@pytest.mark.parametrize("min_cell_size", [5, 20])
def test_thresholds_are_quantized_and_leaves_reach_min_cell_size(data, min_cell_size):
    trees = BoostedTrees(12, 0, 1)
    next(
        trees.iter_epochs(data, Hyperparameters(xgboost_columns=1), DisclosurePolicy(min_cell_size))
    )
    nodes = trees.booster.trees_to_dataframe()
    assert nodes["Cover"].min() >= min_cell_size and (nodes["Split"].dropna() % 1 == 0).all()


def test_adam_matches_torch_adamw(data):
    actual = torch.nn.Linear(12, 1)
    reference = copy.deepcopy(actual)
    optimizer, reference_optimizer = (
        Adam(actual, 0.1),
        torch.optim.AdamW(reference.parameters(), 0.01, weight_decay=0.1),
    )
    for _ in range(5):
        for model in (actual, reference):
            model(data.inputs).square().mean().backward()
        optimizer.step(0.01)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(actual.state_dict(), reference.state_dict())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("replay", get_args(ReplayKind))
@pytest.mark.parametrize("backbone", get_args(BackboneKind))
def test_gpu_error_matches_cpu_error(table, backbone, replay):
    gpu, cpu = (train(table, backbone=backbone, replay=replay, device=d) for d in ("cuda", "cpu"))
    assert gpu.mae == pytest.approx(cpu.mae, rel=0.25)
