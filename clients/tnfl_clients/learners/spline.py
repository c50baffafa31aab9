"""Linear splines, which model the mean of each feature as a function of the target."""

import torch
from torch import Tensor


def compute_hat_basis(target: Tensor, knots: Tensor) -> Tensor:
    """Return (n_rows, n_knots) weights that interpolate between `knots` and extrapolate beyond."""
    left = (torch.searchsorted(knots, target.contiguous()) - 1).clamp(0, len(knots) - 2)
    fraction = (target - knots[left]) / (knots[left + 1] - knots[left])
    indices, weights = torch.stack([left, left + 1], 1), torch.stack([1 - fraction, fraction], 1)
    return target.new_zeros(len(target), len(knots)).scatter_(1, indices, weights)


def compute_roughness_penalty(knots: Tensor, log_warp: float) -> Tensor:
    """Return the quadratic form of squared second derivatives, on a range scaled to length 1.

    `log_warp`, from 0 to 1, warps the axis logarithmically, so that fast change at young ages is
    penalized less.
    """
    position = knots - knots[0].clamp(max=0)
    position = position / position[-1]
    position = position + 0.15 * log_warp * (position + 0.01).log()
    position = position / (position[-1] - position[0])
    slopes = torch.diag(torch.ones_like(knots)).diff(dim=0) / position.diff()[:, None]
    curvatures = slopes.diff(dim=0) / ((position[2:] - position[:-2]) / 2).sqrt()[:, None]
    return curvatures.T @ curvatures
