"""Bounds on the leverage of one subject on a site's contribution to the Gaussian replay."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.matmul import multiply_matrices
from tnfl_clients.privacy.grouping import WEIGHT_TOLERANCE, split_by_weight
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

MAX_LEVERAGE = 0.165
"""Below 0.2 by a margin, because the factors of later sites contain traces of earlier subjects."""
OUTLIER_RADIUS = 1.5
"""In multiples of the median distance of a row from its group."""


def assign_groups(
    target: np.ndarray, levels: np.ndarray, weights: np.ndarray, policy: DisclosurePolicy
) -> np.ndarray:
    """Return a group index for each row.

    A group has one to two times the minimum cell size of subjects with adjacent targets. They
    share one row of `levels` (sex and tissue indicators), unless that stratum is too small.
    """
    min_size = policy.min_cell_size
    stratum = np.unique(levels, axis=0, return_inverse=True)[1].ravel()
    sizes = np.bincount(stratum, weights)
    stratum = np.where(sizes[stratum] < min_size - WEIGHT_TOLERANCE, sizes.argmax(), stratum)
    size = np.clip((weights.sum() + WEIGHT_TOLERANCE) // 12, min_size, 2 * min_size)
    order = np.argsort(target, kind="stable")
    strata = [order[stratum[order] == index] for index in np.unique(stratum)]
    groups = [group for rows in strata for group in split_by_weight(rows, weights, size) or [rows]]
    group_index = np.empty(len(target), int)
    for index, rows in enumerate(groups):
        group_index[rows] = index
    return group_index


def compute_group_means(values: Tensor, group_index: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted means of the rows of `values`, with shape (n_groups, n_columns)."""
    fractions = weights / torch.bincount(group_index, weights)[group_index]
    indices = torch.stack([group_index, torch.arange(len(values), device=values.device)])
    averaging = torch.sparse_coo_tensor(indices, fractions, check_invariants=False)
    return averaging.to(values.dtype) @ values


def shrink_outliers(x: Tensor, group_index: Tensor, weights: Tensor) -> Tensor:
    """Return `x`, with a row at distance r > r0 from its group moved to distance r0^2 / r."""
    offset = x - compute_group_means(x, group_index, weights)[group_index]
    group_weight = torch.bincount(group_index, weights)[group_index]
    # Leaving a row out of its group's mean scales the row's offset by this factor.
    scale = (group_weight / (group_weight - weights)).to(x.dtype)
    distance = torch.linalg.vector_norm(offset, dim=1) * scale.sqrt()
    excess = (1 - (OUTLIER_RADIUS * distance.median() / distance) ** 2).nan_to_num(0).clamp(min=0)
    return torch.addcmul(x, offset, -(excess * scale)[:, None], out=offset)


def compute_bounded_factors(
    residuals: Tensor,
    subject_index: Tensor,
    rank: int,
    map_to_rows: Callable[[Tensor], Tensor],
    policy: DisclosurePolicy,
) -> tuple[Tensor, Tensor]:
    """Return at most `rank` leading factors of `residuals`, and the row weights that were used.

    Subjects above the leverage limit are down-weighted. If that fails, the rank is reduced.
    `map_to_rows` converts coefficients on the residuals to coefficients on the original rows.
    """
    rank = min(rank, *residuals.shape)
    limit = MAX_LEVERAGE * MIN_CELL_SIZE / policy.min_cell_size
    scores = _project_on_leading_subspace(residuals, rank).double()
    while rank:
        weights = scores.new_ones(len(scores))
        for _ in range(25):
            left = compute_left_singular_vectors(scores * weights[:, None], rank)
            mixing = left * weights[:, None]
            # Bound both a subject's share of the factors and its coefficients in them.
            row_basis = compute_left_singular_vectors(map_to_rows(mixing), rank + 1)
            row_leverage = left.square().sum(1).maximum(row_basis.square().sum(1))
            leverage = torch.bincount(subject_index, row_leverage)[subject_index]
            if leverage.max() <= limit:
                return multiply_matrices(mixing.T.to(residuals), residuals), weights.to(residuals)
            # The weight that would bring a row's leverage to `goal` if no other weight changed.
            goal = 0.95 * limit
            step = goal / (1 - goal) * (1 - leverage).clamp(min=0.05) / leverage
            weights *= torch.where(leverage > goal, step.sqrt(), 1)
        rank = int(rank * 0.8)
    return residuals[:0], residuals.new_ones(len(residuals))


def compute_left_singular_vectors(matrix: Tensor, rank: int) -> Tensor:
    """Return the leading `rank` vectors via the smaller Gram matrix, with zeros for null ones."""
    is_wide = len(matrix) <= matrix.shape[1]
    values, vectors = torch.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
    values, vectors = values.flip(0)[:rank], vectors.flip(1)[:, :rank]
    nonzero = values > 1e-10 * values[:1]
    return vectors * nonzero if is_wide else matrix @ (vectors * values.rsqrt().where(nonzero, 0))


def _project_on_leading_subspace(rows: Tensor, rank: int) -> Tensor:
    """Return `rows` in a basis of their leading directions (a randomized range finder)."""
    width = rank + 16
    if rows.shape[1] <= 2 * width or len(rows) <= 2 * width or not rank:
        return rows
    directions = rows.new_empty(rows.shape[1], width).normal_()
    for _ in range(3):
        directions = multiply_matrices(multiply_matrices(rows, directions).T, rows).T.double()
        directions = compute_left_singular_vectors(directions, width).to(rows.dtype)
    return multiply_matrices(rows, directions)
