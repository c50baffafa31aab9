"""Regression metrics, computed from sums so that rows and site-level bins share one formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tnfl_strategies.protocol.messages import BinStatistics


@dataclass(frozen=True)
class BinMetrics:
    """Metrics of a set of bins. The field names are keys of `metrics.json`.

    `r` and `slope` are None if the target is constant. `coverage` and `interval_width` are None
    for a clock without prediction intervals.
    """

    people: int
    rows: int
    mae: float
    rmse: float
    bias: float
    r: float | None
    slope: float | None
    coverage: float | None
    interval_width: float | None


def compute_metrics(
    target: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return `mae`, `rmse`, `bias`, `r`, `r2` and `slope`, with NaN where one is undefined.

    `target` and `prediction` have shape (n_samples,). Each metric is a NumPy scalar or, for
    `weights` of shape (n_resamples, n_samples), an array of shape (n_resamples,).
    """
    x, y = np.asarray(target, float), np.asarray(prediction, float)
    terms = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y, np.abs(y - x)], 1)
    return _compute_from_sums(terms.sum(0) if weights is None else (weights @ terms).T)


def compute_bin_metrics(bins: Sequence[BinStatistics]) -> BinMetrics | None:
    """Return the metrics of all rows in `bins`, or None if there is no bin."""
    if not bins:
        return None
    total = BinStatistics(
        **{name: sum(getattr(item, name) for item in bins) for name in BinStatistics.model_fields}
    )
    sums = [
        total.row_count,
        total.target_sum,
        total.prediction_sum,
        total.target_square_sum,
        total.prediction_square_sum,
        total.product_sum,
        total.absolute_error_sum,
    ]
    metrics = {name: float(value) for name, value in _compute_from_sums(np.array(sums)).items()}
    is_defined = not math.isnan(metrics["r"])
    return BinMetrics(
        people=total.subject_count,
        rows=total.row_count,
        mae=metrics["mae"],
        rmse=metrics["rmse"],
        bias=metrics["bias"],
        r=metrics["r"] if is_defined else None,
        slope=metrics["slope"] if is_defined else None,
        coverage=total.covered_count / total.row_count if total.interval_width_sum else None,
        interval_width=total.interval_width_sum / total.row_count or None,
    )


def group_bins_by_target(
    bins: Sequence[BinStatistics], group_count: int = 3
) -> list[list[BinStatistics]]:
    """Partition `bins` by ascending mean target into groups of about equal subject count."""
    total_count, cumulative_count = sum(item.subject_count for item in bins), 0
    groups: dict[int, list[BinStatistics]] = {}
    for item in sorted(bins, key=lambda item: item.target_sum / item.row_count):
        quantile = (cumulative_count + item.subject_count / 2) / total_count
        groups.setdefault(int(group_count * quantile), []).append(item)
        cumulative_count += item.subject_count
    return list(groups.values())


def _compute_from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    """`sums` holds the sums of 1, x, y, x², y², xy and |y - x|, for target x and prediction y."""
    x, y, xx, yy, xy, absolute_error = sums[1:] / sums[0]
    # A variance below the rounding error of the sums counts as zero.
    x_variance, y_variance = (
        np.where(variance > 1e-11 * xx, variance, np.nan) for variance in (xx - x**2, yy - y**2)
    )
    covariance, squared_error = xy - x * y, np.maximum(xx + yy - 2 * xy, 0)
    return {
        "mae": absolute_error,
        "rmse": np.sqrt(squared_error),
        "bias": y - x,
        "r": covariance / np.sqrt(x_variance * y_variance),
        "r2": 1 - squared_error / x_variance,
        "slope": covariance / x_variance,
    }
