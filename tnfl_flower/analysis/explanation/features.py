"""Feature influence: the change in output from a feature's lowest quantile to its highest."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tnfl_flower.analysis.config import Measure
from tnfl_flower.analysis.explanation.perturbation import (
    PerturbationEvaluator,
    compute_rms,
    subsample_rows,
)

QUANTILE_LEVELS = np.linspace(0.05, 0.95, 10)
SCREENING_ROW_COUNT = 384
CURVE_COUNT = 8


def compute_quantiles(evaluator: PerturbationEvaluator) -> Tensor:
    """Return the features' quantiles, of shape (n_features, n_levels)."""
    blocks = evaluator.inputs[:, : evaluator.feature_count].T.split(256)
    quantiles = [np.quantile(x.contiguous().numpy(), QUANTILE_LEVELS, axis=1).T for x in blocks]
    return torch.tensor(np.concatenate(quantiles), dtype=torch.float32)


def compute_influence(
    evaluator: PerturbationEvaluator, measure: Measure, quantiles: Tensor, top_count: int
) -> pd.DataFrame:
    """Return the mean and RMS change by feature index, sorted by RMS because a mean can cancel.

    All features are screened on a subsample. The first `top_count`, and a margin, are then
    evaluated on all rows.
    """

    def evaluate_features(row_indices: Tensor, features: Tensor) -> pd.DataFrame:
        low, high = (
            evaluator.predict_perturbed(measure, row_indices, features[:, None], values[:, None])
            for values in (quantiles[features, 0], quantiles[features, -1])
        )
        change = high - low
        columns = {"influence": change.mean(1).numpy(), "rms": compute_rms(change).numpy()}
        table = pd.DataFrame(columns, features.numpy()).assign(rows=len(row_indices))
        return table.sort_values("rms", ascending=False, kind="stable")

    all_rows = torch.arange(len(evaluator.inputs))
    subsample = subsample_rows(all_rows, SCREENING_ROW_COUNT)
    table = evaluate_features(subsample, torch.arange(evaluator.feature_count))
    if len(subsample) == len(all_rows):
        return table
    exact_count = top_count + max(top_count // 2, 20)
    exact = evaluate_features(all_rows, torch.tensor(table.index[:exact_count]))
    table = pd.concat([exact, table[exact_count:]])
    return table.sort_values("rms", ascending=False, kind="stable")


def compute_response_curves(
    evaluator: PerturbationEvaluator, measure: Measure, quantiles: Tensor, indices: pd.Index
) -> pd.DataFrame:
    """Return the mean output at each quantile of the features `indices`, minus the lowest's."""
    features, all_rows = torch.tensor(indices), torch.arange(len(evaluator.inputs))
    repeated = features.repeat_interleave(len(QUANTILE_LEVELS))[:, None]
    outputs = evaluator.predict_perturbed(
        measure, all_rows, repeated, quantiles[features].view(-1, 1)
    )
    means = outputs.mean(1).view(len(features), -1)
    table = pd.DataFrame((means - means[:, :1]).numpy(), indices, QUANTILE_LEVELS.round(2))
    return table.rename_axis(index="feature", columns="quantile").stack().reset_index(name="change")
