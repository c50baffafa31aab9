"""Suppression of values that differ from a feature's mode in too few subjects.

If one subject alone has a non-zero value, the feature's sums give that value and the subject's
target exactly.
"""

from dataclasses import replace

import numpy as np

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.privacy.grouping import WEIGHT_TOLERANCE, compute_subject_weights
from tnfl_clients.privacy.policy import DisclosurePolicy


def suppress_rare_values(
    x: np.ndarray, subject_index: np.ndarray, policy: DisclosurePolicy
) -> np.ndarray:
    """Return `x`, of shape (n_features, n_rows), without the features' rare deviations.

    A feature that differs from its mode in fewer than `policy.min_cell_size` subjects becomes that
    mode, or missing if too few subjects have the mode. `x` is copied only if it changes.
    """
    min_count = policy.min_cell_size
    # Such a feature has its mode in most of these rows, which come from different subjects.
    probe_rows = np.unique(subject_index, return_index=True)[1][: 4 * min_count]
    probe = np.sort(x[:, probe_rows], 1)
    distinct_counts = (probe[:, 1:] > probe[:, :-1]).sum(1) + 1
    candidates = np.flatnonzero(distinct_counts <= min_count)
    values, probe = x[candidates], probe[candidates]
    tie_counts = np.array([(probe == column[:, None]).sum(1) for column in probe.T])
    mode = np.take_along_axis(probe, tie_counts.argmax(0)[:, None], 1)
    # If most of the probe is missing, it can lack the mode. The median then equals the mode.
    is_sparse = np.isnan(probe).sum(1) > len(probe_rows) / 2
    is_sparse &= ~np.isnan(values).all(1)
    mode[is_sparse] = np.nanmedian(values[is_sparse], 1, keepdims=True) if is_sparse.any() else 0

    weights, threshold = compute_subject_weights(subject_index), min_count - WEIGHT_TOLERANCE
    is_carrier = (values != mode) & ~np.isnan(values)
    carrier_counts, mode_counts = is_carrier @ weights, (values == mode) @ weights
    is_rare = (carrier_counts > 0) & (carrier_counts < threshold) & (mode_counts > 1.5)
    if not is_rare.any():
        return x
    suppressed = np.where(is_carrier, mode, values)
    suppressed[mode_counts < threshold] = np.nan
    x = x.copy()
    x[candidates[is_rare]] = suppressed[is_rare]
    return x


def select_training_values(
    dataset: Dataset, features: list[str], policy: DisclosurePolicy
) -> Dataset:
    """Return the `features` of `dataset`, with rare values suppressed within each tissue."""
    original = values = dataset.select_features(features)
    tissues = dataset.get_metadata_column("tissue")
    for tissue in np.unique(tissues):
        rows = slice(None) if (tissues == tissue).all() else tissues == tissue
        x, subject_index = original[rows].T, np.unique_inverse(dataset.subject_index[rows])[1]
        if (suppressed := suppress_rare_values(x, subject_index, policy)) is not x:
            values = values.copy(order="K") if values is original else values
            values[rows] = suppressed.T
    return replace(dataset, features=features, values=values)
