"""Per-feature sums over training rows, which are additive across sites.

The sums form a matrix of shape (n_sums, n_features), whose rows the constants below index.
"""

import numpy as np
import pandas as pd

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.io.table import BLOCK_VALUE_COUNT
from tnfl_clients.preprocessing.rare_values import suppress_rare_values
from tnfl_clients.privacy.grouping import WEIGHT_TOLERANCE, compute_subject_weights
from tnfl_clients.privacy.policy import DisclosurePolicy

LOG_OFFSETS = (0.0, 1.0)
"""The scales are the raw values, optionally followed by log(x) and log(x + 1)."""
ELIGIBLE_COUNT, OBSERVED_COUNT, TARGET_SUM, TARGET_SQUARE_SUM = range(4)
VALUE_SUMS, SQUARE_SUMS, PRODUCT_SUMS = (slice(4 + moment, None, 3) for moment in range(3))
"""Each slice selects one row per scale. The products are those of value and target."""


def compute_sufficient_statistics(
    dataset: Dataset, features: list[str], include_logs: bool, policy: DisclosurePolicy
) -> np.ndarray:
    """Return the sums for `features`. They are zero for a feature that `dataset` lacks."""
    target, subject_index = dataset.target, dataset.subject_index
    weights = compute_subject_weights(subject_index)
    step = max(1, BLOCK_VALUE_COUNT // 32 // len(dataset))
    blocks = (
        suppress_rare_values(
            np.ascontiguousarray(columns.T[start : start + step]), subject_index, policy
        )
        for columns in dataset.iter_column_blocks()
        for start in range(0, columns.shape[1], step)
    )
    sums = np.hstack([_sum_block(x, target, weights, include_logs, policy) for x in blocks])
    if features == dataset.features:
        return sums
    indices = pd.Index(features, dtype=object).get_indexer(pd.Index(dataset.features, dtype=object))
    aligned = np.zeros((len(sums), len(features)))
    aligned[:, indices] = sums
    return aligned


@np.errstate(all="ignore")
def compute_mean_and_sd(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (n_scales, n_features) arrays, with NaN if unmeasured or the log is undefined."""
    mean = sums[VALUE_SUMS] / sums[OBSERVED_COUNT]
    return mean, _compute_sd(mean, sums[SQUARE_SUMS] / sums[OBSERVED_COUNT])


@np.errstate(all="ignore")
def compute_target_correlation(sums: np.ndarray) -> np.ndarray:
    """Return Pearson's r with shape (n_scales, n_features), or 0 where it is undefined."""
    mean, sd = compute_mean_and_sd(sums)
    target_mean = sums[TARGET_SUM] / sums[OBSERVED_COUNT]
    target_sd = _compute_sd(target_mean, sums[TARGET_SQUARE_SUM] / sums[OBSERVED_COUNT])
    r = (sums[PRODUCT_SUMS] / sums[OBSERVED_COUNT] - mean * target_mean) / (sd * target_sd)
    return np.where(np.isfinite(r), r, 0)


@np.errstate(all="ignore")
def compute_standardized_products(sums: np.ndarray) -> np.ndarray:
    """Return the sum of z-score times target as (n_scales, n_features), or 0 if undefined.

    Added across sites, it measures association with the target without differences between sites.
    """
    mean, sd = compute_mean_and_sd(sums)
    products = (sums[PRODUCT_SUMS] - mean * sums[TARGET_SUM]) / sd
    return np.where(np.isfinite(products), products, 0)


def _compute_sd(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Return the standard deviation, or 0 if it is below the resolution of float32."""
    variance = mean_square - mean**2
    return np.sqrt(np.where(variance < 1e-12 * mean**2, 0, variance))


@np.errstate(all="ignore")
def _sum_block(
    x: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    include_logs: bool,
    policy: DisclosurePolicy,
) -> np.ndarray:
    """Return the sums of `x`, which has shape (n_features, n_rows).

    Each sum is a count times a mean, and the target is averaged over all rows. Otherwise the
    difference between two features would reveal the target of a subject who lacks one of them.
    """
    row_count, subject_count = x.shape[1], weights.sum()
    min_subjects = policy.min_cell_size - WEIGHT_TOLERANCE
    missing = np.flatnonzero(np.isnan(x))
    feature_index, row_index = np.divmod(missing, row_count)
    observed_rows = float(row_count) - np.bincount(feature_index, minlength=len(x))
    observed_subjects = subject_count - np.bincount(feature_index, weights[row_index], len(x))
    is_measured = (observed_subjects >= min_subjects) & (observed_rows >= row_count / 2)
    count = np.where(subject_count - observed_subjects < min_subjects, row_count, observed_rows)
    centered_target = (target - target.mean()).astype(np.float32)

    def compute_moments(values: np.ndarray) -> np.ndarray:
        """Overwrites `values`. They are centered first, because float32 would lose precision."""
        values.put(missing, 0)
        center = (values.sum(1) / observed_rows).astype(np.float32)
        values -= center[:, None]
        values.put(missing, 0)
        shift = values.sum(1) / observed_rows
        mean, variance = center + shift, np.vecdot(values, values) / observed_rows - shift**2
        covariance = np.vecdot(values, centered_target) / observed_rows
        return np.array([mean, variance + mean**2, covariance + mean * target.mean()])

    means = [row_count / count, 1, target.mean(), np.mean(target**2), *compute_moments(x.copy())]
    is_negative = np.fmin.reduce(x, 1) < 0
    for offset in LOG_OFFSETS if include_logs else ():
        logs = np.zeros((3, len(x))) if is_negative.all() else compute_moments(np.log(x + offset))
        means += [*np.where(is_negative | ~np.isfinite(logs), np.nan, logs)]
    return np.array([np.where(is_measured, count * mean, 0) for mean in means])
