"""Low-rank perturbations against complete forward passes."""

from typing import get_args

import pytest
import torch

from tests.support.helpers import fit_test_preprocessor, load_test_centers
from tnfl_clients.clock import create_model
from tnfl_clients.models.ensemble import DannEnsemble
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower.analysis.explanation.features import compute_influence, compute_quantiles
from tnfl_flower.analysis.explanation.perturbation import PerturbationEvaluator
from tnfl_flower.analysis.explanation.synergy import FeatureAblation
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.hyperparameters import BackboneKind


@pytest.mark.parametrize("kind", [*get_args(BackboneKind), "paper-ukb", "dann"])
def test_perturbation_equals_forward_pass_of_changed_inputs(table, kind):
    centers = load_test_centers(table)
    preprocessor = fit_test_preprocessor(centers)
    prepared = preprocessor.prepare(centers[0].dataset, torch.device("cpu"))
    inputs = prepared.inputs
    if kind == "dann":
        model = DannEnsemble(2, (26, 8, 4, 1), (-99, 99))
    else:
        config = TrainingConfig(**{"preset" if "paper" in kind else "backbone": kind})
        model = create_model(preprocessor, config.architecture)
    if kind == "xgboost":
        next(model.iter_epochs(prepared, config.hyperparameters, DisclosurePolicy()))
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.normal_(0, 0.2)

    def predict_with(columns, value=0):
        return model.predict(inputs.index_fill(1, torch.tensor(columns, dtype=int), value))

    with torch.no_grad():
        evaluator = PerturbationEvaluator(model, inputs, 24)
        ablation = FeatureAblation(evaluator, "age", torch.arange(len(inputs)), torch.arange(24))
        synergy = ablation.compute_synergy(torch.tensor([[2, 4]]))[0]
        influence = compute_influence(evaluator, "age", compute_quantiles(evaluator), 24)
    expected = predict_with([]) - predict_with([2]) - predict_with([4]) + predict_with([2, 4])
    torch.testing.assert_close(synergy, expected, atol=2e-3, rtol=1e-3)
    low, high = (predict_with([2], inputs[:, 2].quantile(level)) for level in (0.05, 0.95))
    assert influence["influence"][2] == pytest.approx(float((high - low).mean()), abs=1e-3)
    assert influence["rms"][2] > 0
