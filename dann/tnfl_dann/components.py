"""The default preset's input layer: principal components, with noise that acts as a ridge penalty.

Weights on components stay in the span of the training rows, so a direction in which only a new
study varies cannot change its predictions. Whitening lets a few hundred steps fit the small
components.
"""

import torch
from torch import Tensor

MAX_GRAM_SIZE = 4096
RIDGE_PENALTIES = torch.logspace(-4, 0, 17).tolist()
"""Fractions of the total variance of the features."""


def fit_components(x: Tensor, target: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the projection (n_features, count), noise SDs (count,) and ridge direction (count,).

    The variances of a component's signal and noise add up to 1. Components beyond the rank of `x`
    are zero.
    """
    is_wide = x.shape[1] > min(len(x), MAX_GRAM_SIZE)
    stride = len(x) // MAX_GRAM_SIZE + 1 if is_wide else 1
    x, target = x[::stride].float(), target[::stride]
    x, target = (x - x.mean(0)) / len(x) ** 0.5, target - target.mean()
    variances, vectors = torch.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    penalties = variances.sum() * x.new_tensor(RIDGE_PENALTIES)
    rank = min(count, int((variances > 1e-6 * variances[-1]).sum()))
    variances, vectors = variances.flip(0)[:rank], vectors.flip(1)[:, :rank]
    dual_vectors = (x.T if is_wide else x) @ vectors * variances.rsqrt()
    left, right = (vectors, dual_vectors) if is_wide else (dual_vectors, vectors)
    penalty = _select_penalty(left.double(), variances, target, penalties)
    scale = (variances + penalty).rsqrt()
    coefficients = target @ left * variances.sqrt() * scale
    projection, noise_sd, direction = (
        torch.nn.functional.pad(tensor, (0, count - rank))
        for tensor in (right * scale, penalty.sqrt() * scale, coefficients / coefficients.norm())
    )
    return projection, noise_sd, direction


def _select_penalty(left: Tensor, variances: Tensor, target: Tensor, penalties: Tensor) -> Tensor:
    """Return the penalty with the least leave-one-out error, from the `left` singular vectors."""
    shrinkage = variances.double()[:, None] / (variances[:, None] + penalties)
    fitted = (left * (target.double() @ left)) @ shrinkage
    leverage = left.square() @ shrinkage + 1 / len(target)
    return penalties[((target[:, None] - fitted) / (1 - leverage)).abs().mean(0).argmin()]
