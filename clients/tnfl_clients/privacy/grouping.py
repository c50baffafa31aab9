"""Subject weights, and groups of subjects that reach the minimum cell size."""

import numpy as np

from tnfl_clients.privacy.policy import DisclosurePolicy

WEIGHT_TOLERANCE = 1e-6
"""Allowance for rounding error when a sum of row weights is compared with a subject count."""


def compute_subject_weights(subject_index: np.ndarray) -> np.ndarray:
    """Return row weights that sum to 1 over the rows of each subject."""
    return 1 / np.bincount(subject_index)[subject_index]


def subsample_subjects(subject_index: np.ndarray, max_count: int) -> np.ndarray:
    """Return the row mask of at most `max_count` evenly spaced subjects."""
    return subject_index % (subject_index.max() // max_count + 1) == 0


def split_by_weight(order: np.ndarray, weights: np.ndarray, min_weight: float) -> list[np.ndarray]:
    """Split the row indices `order` into consecutive groups that weigh at least `min_weight`."""
    cumulative = np.cumsum(weights[order])
    ends: list[int] = []
    assigned = 0.0
    while len(order) and cumulative[-1] - assigned >= min_weight - WEIGHT_TOLERANCE:
        ends.append(int(np.searchsorted(cumulative, assigned + min_weight - WEIGHT_TOLERANCE)) + 1)
        assigned = cumulative[ends[-1] - 1]
    return np.split(order, ends[:-1]) if ends else []


def group_by_target(
    target: np.ndarray, subject_index: np.ndarray, max_groups: int, policy: DisclosurePolicy
) -> list[np.ndarray]:
    """Return the row indices of groups of whole subjects with adjacent targets.

    Each group has at least `policy.min_cell_size` subjects. With fewer subjects there is no group.
    """
    if not len(target):
        return []
    weights = compute_subject_weights(subject_index)
    subject_means = np.bincount(subject_index, weights * target)
    order = np.lexsort((subject_index, subject_means[subject_index]))
    size = max(policy.min_cell_size, np.ceil(weights.sum() / max_groups - WEIGHT_TOLERANCE))
    return split_by_weight(order, weights, size)
