"""Conformal 90% intervals from binned residuals.

The interval contains every target value at which the prediction's nonconformity score is below the
conformal quantile. Its coverage therefore holds at low and high targets, although predictions
regress to the mean.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tnfl_strategies.protocol.messages import (
    BinnedStatistics,
    BinStatistics,
    IntervalTable,
    NonconformityHistogram,
    ResidualModel,
)

COVERAGE = 0.9
TRAINING_WEIGHT = 10
"""Total weight of the training rows, whose errors are biased, in units of held-out rows."""
TREND_WEIGHT = 10
"""Weight, in rows, of the linear trend toward which the kernel estimate of variance is shrunk."""
TAIL_SHAPE = 1.3
"""Shape of the Weibull distribution that approximates a normal error's absolute value."""


def fit_residual_model(
    responses: Sequence[BinnedStatistics], min_target: float, max_target: float
) -> ResidualModel:
    """Fit the prediction's mean by a line in the target, and its variance by kernel regression."""
    training = _stack_sums([item for response in responses for item in response.training])
    held_out = _stack_sums([item for response in responses for item in response.held_out])
    line = _fit_line(np.hstack([training * min(1, TRAINING_WEIGHT / training[0].sum()), held_out]))

    span = max_target - min_target
    start = min_target - span / 20
    grid = np.linspace(max(start, 0) if min_target >= 0 else start, max_target + span / 20, 201)
    train_variance, holdout_variance = (
        _compute_variances(sums, line, (span * 1e-6) ** 2) for sums in (training, held_out)
    )
    mean_train_variance = np.average(train_variance, weights=training[0])
    sds = np.full_like(grid, mean_train_variance**0.5)
    if holdout_variance.size:
        # Training rows inform the dependence on the target, to the extent that they are not
        # overfitted.
        variance_ratio = mean_train_variance / np.average(holdout_variance, weights=held_out[0])
        weights = np.concatenate([training[0] * min(variance_ratio, 1) / 5, held_out[0]])
        bin_means = np.concatenate([sums[1] / sums[0] for sums in (training, held_out)])
        variances = np.concatenate([train_variance / variance_ratio, holdout_variance])
        positions, queries = (bin_means - min_target) / span, (grid - min_target) / span
        sds = _smooth_variances(positions, variances, weights, queries) ** 0.5
    means = line[0] + line[1] * grid
    return ResidualModel(targets=grid.tolist(), means=means.tolist(), sds=sds.tolist())


def fit_prediction_line(bins: Sequence[BinStatistics]) -> np.ndarray:
    """Return the intercept and the slope of the least-squares line of prediction on target."""
    return _fit_line(_stack_sums(bins))


def compute_conformal_quantile(histograms: Sequence[NonconformityHistogram]) -> float:
    """Return the score at the conformal rank, 0.9 (n + 1) of n subjects.

    Scores are assumed uniform within a bin, and Weibull with the bin's mean in a site's last bin.
    """
    site_bins = [histogram.bins for histogram in histograms]
    max_score = max(bins[-1].start + 10 * (bins[-1].mean - bins[-1].start) for bins in site_bins)
    scores = np.linspace(0, max_score + 1e-6, 4001)
    cumulative = np.zeros_like(scores)
    for *closed_bins, last in site_bins:
        starts = [item.start for item in (*closed_bins, last)]
        counts = np.cumsum([0, *(item.row_count for item in closed_bins)])
        cumulative += np.interp(scores, starts, counts)
        scale = max(last.mean - last.start, 1e-9) / math.gamma(1 + 1 / TAIL_SHAPE)
        excess = np.maximum(scores - last.start, 0) / scale
        cumulative -= last.row_count * np.expm1(-(excess**TAIL_SHAPE))
    row_count = sum(item.row_count for bins in site_bins for item in bins)
    subject_count = sum(histogram.subject_count for histogram in histograms)
    # Continuity correction: the k-th of n scores is at k - 0.5 on a continuous count.
    level = (COVERAGE * (subject_count + 1) - 0.5) / subject_count
    return float(np.interp(level, cumulative / row_count, scores))


def build_interval_table(
    model: ResidualModel, histograms: Iterable[NonconformityHistogram]
) -> IntervalTable | None:
    """Invert `model` at the conformal quantile. Return None if every histogram is empty."""
    histograms = [histogram for histogram in histograms if histogram.bins]
    if not histograms:
        return None
    grid = np.linspace(model.targets[0], model.targets[-1], 2001)
    means = np.interp(grid, model.targets, model.means)
    margins = compute_conformal_quantile(histograms) * np.interp(grid, model.targets, model.sds)
    predicted = np.linspace(means.min(), means.max(), 201)
    is_conforming = np.abs(predicted[:, None] - means) <= np.maximum(margins, grid[1] - grid[0])
    lower = np.where(is_conforming, grid, np.inf).min(1)
    upper = np.where(is_conforming, grid, -np.inf).max(1)
    return IntervalTable(
        predicted=predicted.tolist(),
        below=np.maximum(predicted - lower, 0).tolist(),
        above=np.maximum(upper - predicted, 0).tolist(),
        calibration_subject_count=sum(histogram.subject_count for histogram in histograms),
    )


def _stack_sums(bins: Sequence[BinStatistics]) -> np.ndarray:
    """Return the sums of 1, x, y, x^2, y^2 and xy (x: target, y: prediction) as (6, n_bins)."""
    names = ["row_count", "target_sum", "prediction_sum"]
    names += ["target_square_sum", "prediction_square_sum", "product_sum"]
    return np.array([[getattr(item, name) for item in bins] for name in names], float)


def _fit_line(sums: np.ndarray) -> np.ndarray:
    count, x, y, xx, _, xy = sums.sum(1)
    return np.linalg.lstsq([[count, x], [x, xx]], [y, xy])[0]


def _compute_variances(sums: np.ndarray, line: np.ndarray, min_variance: float) -> np.ndarray:
    """Return each bin's mean squared residual from `line`."""
    (count, x, y, xx, yy, xy), (intercept, slope) = sums, line
    square_sums = yy + intercept**2 * count + slope**2 * xx
    square_sums += 2 * (intercept * slope * x - intercept * y - slope * xy)
    return np.maximum(square_sums / count, min_variance)


def _smooth_variances(
    positions: np.ndarray, variances: np.ndarray, weights: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Return the Gaussian kernel regression of `variances` at `queries`, for positions in [0, 1].

    The estimate is shrunk toward a linear trend in the standard deviation.
    """
    mean_position = np.average(positions, weights=weights)
    centered = positions - mean_position
    slope = (weights * centered) @ variances**0.5 / (weights @ centered**2 + 1)
    pooled_sd = np.average(variances, weights=weights) ** 0.5
    trend = np.maximum(pooled_sd + slope * (queries - mean_position), pooled_sd / 3) ** 2
    bandwidth = max(0.06, 0.5 * weights.sum() ** -0.3)
    kernel = weights * np.exp(-0.5 * ((queries[:, None] - positions) / bandwidth) ** 2)
    return (kernel @ variances + TREND_WEIGHT * trend) / (kernel.sum(1) + TREND_WEIGHT)
