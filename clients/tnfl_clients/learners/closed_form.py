"""Derives the linear path of AgeMoE from the Gaussian replay in closed form."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.learners.gaussian_replay import KNOT_COUNT, GaussianReplay
from tnfl_clients.learners.spline import compute_hat_basis
from tnfl_clients.models.agemoe import AgeMoE
from tnfl_clients.preprocessing.preprocessor import PreparedDataset

GRID_SIZE = 160
SIMULATED_ROW_COUNT = 3000
EXCLUSION_RIDGE = 1e4


@dataclass(frozen=True)
class RegularizationConfig:
    """Regularization of the posterior. `uses_partial` includes features that some sites lack."""

    ridge: float
    smoothing: float
    log_warp: float
    uses_partial: bool


REGULARIZATION_GRID = [
    RegularizationConfig(*values)
    for values in product((1, 0.35, 3), (0.1, 0.02, 1), (0, 1), (True, False))
]
"""The first candidate is the default, which applies unless validation errors favor another."""


def average_configs(weights: Tensor) -> RegularizationConfig:
    """Return the weighted mean of the grid. Selecting one would let the route decide ties."""
    uses_partial = REGULARIZATION_GRID[int(weights.argmax())].uses_partial
    mask = [config.uses_partial == uses_partial for config in REGULARIZATION_GRID]
    points = [(math.log(c.ridge), math.log(c.smoothing), c.log_warp) for c in REGULARIZATION_GRID]
    ridge, smoothing, log_warp = np.average(points, 0, weights.numpy() * mask).tolist()
    return RegularizationConfig(math.exp(ridge), math.exp(smoothing), log_warp, uses_partial)


class TargetPosterior:
    """The posterior of the target, which depends on a row through one statistic per knot."""

    def __init__(self, replay: GaussianReplay, partial_mask: Tensor) -> None:
        self.replay, self.partial_mask = replay, partial_mask.to(replay.device)
        grid = np.linspace(*replay.schema.target_range, GRID_SIZE)
        density = replay.target_histogram.estimate_density(grid)
        self.grid = torch.tensor(grid, device=replay.device)
        self.prior = torch.tensor(density, device=replay.device)
        self.basis = compute_hat_basis(self.grid, replay.knots)
        self._precision_cache: dict[tuple[float, bool], Tensor] = {}

    def compute_statistic(self, config: RegularizationConfig) -> tuple[Tensor, Tensor]:
        """Return the statistic's weights (n_knots, n_inputs) and means (n_knots, n_knots)."""
        replay = self.replay
        key = config.ridge, config.uses_partial or not self.partial_mask.any()
        if key not in self._precision_cache:
            ridge = config.ridge * min(0.1 + 0.7 * replay.feature_count / replay.subject_count, 1.5)
            ridges = ridge + EXCLUSION_RIDGE * (self.partial_mask & (not config.uses_partial))
            solved = replay.apply_precision(replay.cross_moment.float(), ridges)
            self._precision_cache[key] = solved.double()
        smoother = replay.compute_smoother(config.smoothing, config.log_warp)
        directions = smoother[:KNOT_COUNT] @ self._precision_cache[key]
        means = directions @ replay.cross_moment.T @ smoother
        return torch.cat([directions, -means[:, KNOT_COUNT:]], 1), means[:, :KNOT_COUNT]

    def compute_mean(self, statistics: Tensor, means: Tensor) -> Tensor:
        """Return the posterior mean for each row of `statistics`."""
        offset = self.prior.log() - ((self.basis @ means) * self.basis).sum(1) / 2
        return torch.addmm(offset, statistics, self.basis.T).softmax(1) @ self.grid

    def compute_grid_errors(self, data: PreparedDataset) -> Tensor:
        """Return absolute errors of shape (len(REGULARIZATION_GRID), n_rows)."""
        inputs, candidates = data.inputs.double(), map(self.compute_statistic, REGULARIZATION_GRID)
        estimates = [self.compute_mean(inputs @ weights.T, means) for weights, means in candidates]
        return (torch.stack(estimates) - data.target).abs()

    def set_linear_weights(self, config: RegularizationConfig, model: AgeMoE) -> None:
        """Set the router to partition the target range, and fit experts to the posterior mean."""
        weights, means = self.compute_statistic(config)
        statistics = self._simulate_statistics(means)
        target = (self.compute_mean(statistics, means) - model.target_mean) / model.target_sd
        center = statistics.mean(0)
        values, vectors = torch.linalg.eigh(statistics.T.cov())
        # The statistics are log-likelihoods, so a variance far below 1 must not be amplified.
        whitening = vectors * (values.clamp(min=0) + 0.01).rsqrt()
        terms = torch.cat([(statistics - center) @ whitening, torch.ones_like(target)[:, None]], 1)

        slopes, offsets = self._build_router(means, model.experts.output.out_features)
        routing = torch.addmm(offsets, statistics, slopes.T).softmax(1)
        shared = _solve_ridge(terms, target)
        routed = (routing[:, :, None] * terms[:, None]).flatten(1)
        experts = shared + _solve_ridge(routed, target - terms @ shared).view(len(slopes), -1)
        expert_slopes = experts[:, :-1] @ whitening.T
        model.linear_weight.copy_(torch.cat([slopes, expert_slopes]) @ weights)
        model.linear_bias.copy_(torch.cat([offsets, experts[:, -1] - expert_slopes @ center]))

    def _build_router(self, means: Tensor, expert_count: int) -> tuple[Tensor, Tensor]:
        """Return slopes and offsets. A logit is the log-likelihood of the expert's midpoint."""
        edges = means.new_tensor(self.replay.schema.interpolate_knots(expert_count + 1))
        slopes = compute_hat_basis((edges[1:] + edges[:-1]) / 2, self.replay.knots)
        offsets = -((slopes @ means) * slopes).sum(1) / 2
        # The temperature makes adjacent experts overlap, so that the mixture is smooth.
        steps = slopes.diff(dim=0)
        temperature = (((steps @ means) * steps).sum(1).median() / 2).clamp(min=1)
        return (slopes - slopes.mean(0)) / temperature, (offsets - offsets.mean()) / temperature

    def _simulate_statistics(self, means: Tensor) -> Tensor:
        """Simulate with a fixed design, so that the linear path does not depend on the seed."""
        # Under the Gaussian model, the covariance of the statistic equals `means`.
        values, vectors = torch.linalg.eigh(means)
        root = (vectors * values.clamp(min=0).sqrt()) @ vectors.T
        noise = np.random.default_rng(0).normal(size=(SIMULATED_ROW_COUNT, KNOT_COUNT))
        quantiles = torch.linspace(0, 1, SIMULATED_ROW_COUNT + 2, device=means.device)[1:-1]
        indices = torch.searchsorted(self.prior.cumsum(0), quantiles).clamp(max=GRID_SIZE - 1)
        # The noise is inflated because new subjects vary more than training subjects.
        # Both terms are multiplied by `root`, or rounding errors in `means` would act as signal.
        return (self.basis[indices] @ root + 1.5 * means.new_tensor(noise)) @ root


def _solve_ridge(terms: Tensor, target: Tensor) -> Tensor:
    gram = terms.T @ terms
    gram.diagonal().add_(1e-6 * len(terms))
    return torch.linalg.solve(gram, terms.T @ target)
