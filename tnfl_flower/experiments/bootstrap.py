"""Confidence intervals of metrics, by resampling subjects within each center."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tnfl_strategies.aggregation.metrics import compute_metrics

METRIC_NAMES = ("mae", "median_error", "rmse", "r", "bias", "slope")
ALL_CENTERS = "(all)"
RESAMPLE_COUNT = 1000
MAX_BLOCK_VALUES = 2**22


def bootstrap_metrics[K](
    rows: pd.DataFrame, predictions: Mapping[K, Sequence[np.ndarray]], seed: int
) -> dict[tuple[str, K], np.ndarray]:
    """Return metrics of shape (1 + RESAMPLE_COUNT, n_metrics) by center and key.

    Each is the mean over the key's runs. The first row is the original sample. All keys share the
    resamples, so their differences are paired.
    """
    rng, target = np.random.default_rng(seed), rows["age"].to_numpy(float)
    center_indices = rows.groupby("center", sort=False).indices
    subjects = [pd.factorize(rows["subject_id"].iloc[i])[0] for i in center_indices.values()]
    blocks: dict[tuple[str, K], list[np.ndarray]] = {}
    block_count = 1 + RESAMPLE_COUNT * len(target) // MAX_BLOCK_VALUES
    for block in np.array_split(range(1 + RESAMPLE_COUNT), block_count):
        weights = np.ones((len(block), len(target)))
        for indices, subject_index in zip(center_indices.values(), subjects, strict=True):
            count = subject_index.max() + 1
            draws = rng.multinomial(count, [1 / count] * count, len(block))
            weights[:, indices] = draws[:, subject_index]
        weights[block == 0] = 1
        for center, indices in ({ALL_CENTERS: slice(None)} | center_indices).items():
            subset = weights[:, indices], target[indices]
            for key, runs in predictions.items():
                values = [compute_weighted_metrics(*subset, run[indices]) for run in runs]
                blocks.setdefault((center, key), []).append(np.mean(values, 0))
    return {key: np.concatenate(parts) for key, parts in blocks.items()}


def compute_weighted_metrics(
    weights: np.ndarray, target: np.ndarray, prediction: np.ndarray
) -> np.ndarray:
    """Return the metrics in METRIC_NAMES for each row of the integer `weights`."""
    errors = np.abs(prediction - target)
    cumulative = weights[:, errors.argsort()].cumsum(1)
    half = cumulative[:, -1:] / 2
    middle_indices = np.array([(cumulative < half).sum(1), (cumulative <= half).sum(1)])
    metrics = compute_metrics(target, prediction, weights)
    metrics["median_error"] = np.sort(errors)[middle_indices].mean(0)
    return np.stack([metrics[name] for name in METRIC_NAMES], 1)


def summarize_resamples(values: np.ndarray) -> dict[str, float]:
    """Return each metric of the original sample with its 95% percentile interval."""
    summary: dict[str, float] = {}
    for name, column in zip(METRIC_NAMES, values.T, strict=True):
        defined = column[1:][~np.isnan(column[1:])]
        lower, upper = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
        summary |= {name: column[0], f"{name}_lower": lower, f"{name}_upper": upper}
    return summary
