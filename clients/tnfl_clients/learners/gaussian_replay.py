"""Moment replay: one Gaussian of the features given the target, updated by each site.

x | target, levels ~ N(basis(target, levels) @ mean, covariance)
covariance = (factors.T @ factors + diag(diagonal_scatter)) / subject_count
"""

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.learners.spline import compute_hat_basis, compute_roughness_penalty
from tnfl_clients.matmul import multiply_matrices
from tnfl_clients.preprocessing.preprocessor import PreparedDataset
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.preprocessing.target_histogram import TargetHistogram
from tnfl_clients.privacy import leverage
from tnfl_clients.privacy.auc_budget import MAX_FACTORS, MIN_SUBJECTS_PER_FACTOR, limit_contribution
from tnfl_clients.privacy.grouping import compute_subject_weights
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import Arrays, convert_to_arrays

KNOT_COUNT = 11
MIN_REFERENCE_SUBJECTS = 30
"""Effective number of earlier subjects against which a batch effect must be measured."""
DEFAULT_SMOOTHING = 0.01
SMOOTHING_CANDIDATES = (0.01, 0.02, 0.05, 0.1, 0.3, 1.0)
LEVEL_PENALTY = 2.0
_STATE_TENSORS = ("gram", "cross_moment", "factors", "diagonal_scatter")


class GaussianReplay:
    """A `ReplayGenerator` of fixed size: unused factors are rows of zeros.

    With n_terms basis functions (knots, then levels), `gram` is (n_terms, n_terms),
    `cross_moment` is (n_terms, n_features) and `factors` is (max rank, n_features).
    """

    def __init__(self, schema: Schema, device: torch.device) -> None:
        self.schema, self.device, self.target_histogram = schema, device, TargetHistogram()
        self.feature_count = feature_count = len(schema.features)
        self.knots = torch.tensor(schema.interpolate_knots(KNOT_COUNT), device=device)
        term_count = KNOT_COUNT + sum(schema.level_counts)
        self.gram = self.knots.new_zeros(term_count, term_count)
        self.cross_moment = self.knots.new_zeros(term_count, feature_count)
        self.factors = torch.zeros(min(MAX_FACTORS, feature_count), feature_count, device=device)
        self.diagonal_scatter = torch.zeros(feature_count, device=device)

    @property
    def subject_count(self) -> int:
        return self.target_histogram.subject_count

    @property
    def mean(self) -> Tensor:
        """The (n_terms, n_features) coefficients of the conditional mean."""
        return self.compute_smoother() @ self.cross_moment

    def compute_basis(self, target: Tensor, levels: Tensor) -> Tensor:
        return torch.cat([compute_hat_basis(target.double(), self.knots), levels.double()], 1)

    def compute_smoother(self, smoothing: float = DEFAULT_SMOOTHING, log_warp: float = 0) -> Tensor:
        """Return the penalized inverse of `gram`, which maps `cross_moment` to coefficients."""
        penalty = torch.diag(torch.full_like(self.gram[0], LEVEL_PENALTY))
        roughness = compute_roughness_penalty(self.knots, log_warp)
        penalty[:KNOT_COUNT, :KNOT_COUNT] = smoothing * roughness
        # Keeps the slope defined while all subjects so far have the same target.
        penalty.diagonal().add_(1e-3)
        return torch.linalg.inv(self.gram + penalty)

    def partial_fit(
        self, train: PreparedDataset, tune: PreparedDataset, policy: DisclosurePolicy
    ) -> None:
        x, levels = train.inputs.tensor_split([self.feature_count], 1)
        target = train.target.double().cpu().numpy()
        row_weights = compute_subject_weights(train.subject_index)
        groups = leverage.assign_groups(target, levels.cpu().numpy(), row_weights, policy)
        group_index, weights, subject_index = (
            torch.tensor(array, device=self.device)
            for array in (groups, row_weights, train.subject_index)
        )
        x = leverage.shrink_outliers(x, group_index, weights)
        basis = self.compute_basis(train.target, levels)

        # The mean is fitted to group means only, so that no knot depends on a single subject.
        group_basis = leverage.compute_group_means(basis, group_index, weights)
        group_x = leverage.compute_group_means(x, group_index, weights).double()
        weighted_basis = group_basis.T * torch.bincount(group_index, weights)
        values, vectors = torch.linalg.eigh(self.gram)
        old_root, old_mean = (vectors * values.clamp(min=0).sqrt()).T, self.mean
        old_count = self.subject_count
        self.gram = self.gram + weighted_basis @ group_basis
        self.cross_moment = self.cross_moment + weighted_basis @ group_x
        self.target_histogram = self.target_histogram.accumulate(
            target, train.subject_index, policy
        )
        added_count = self.subject_count - old_count
        mean, smoother = self.mean, self.compute_smoother()

        # The site's batch effect is a separate factor if it is measured against enough subjects.
        residuals = x.addmm_(basis.float(), mean.float(), alpha=-1)
        reference = old_root @ (smoother @ (weights @ basis))
        reference_sum = old_root[:, :KNOT_COUNT].sum(1) @ reference
        has_shift = bool(reference_sum**2 > MIN_REFERENCE_SUBJECTS * reference.square().sum())
        shift = has_shift * weights.float() @ residuals / added_count
        residuals.sub_(shift).mul_(weights.sqrt().float()[:, None])
        mean_influence = (group_basis[group_index] * weights[:, None]) @ smoother

        def map_to_rows(mixing: Tensor) -> Tensor:
            """Return the rows' coefficients in these mixtures of residuals, and in the shift."""
            mixing = torch.cat([mixing * weights.sqrt()[:, None], weights[:, None]], 1)
            mixing = mixing - mean_influence @ (basis.T @ mixing)
            return mixing if has_shift else mixing[:, :-1]

        # Leverage is bounded within the site, so the difference of two states exposes no subject.
        limit = limit_contribution(
            self.feature_count, added_count, self.subject_count, policy.max_auc
        )
        rank = min(self._compute_max_rank(), limit.rank)
        site_factors, clip_weights = leverage.compute_bounded_factors(
            residuals, subject_index, rank, map_to_rows, policy
        )
        if len(tune):
            site_factors = site_factors[: _select_rank(site_factors, self._compute_residuals(tune))]
        elif policy.max_auc < 1:
            scatter_sum = float(clip_weights**2 @ residuals.square().sum(1))
            site_factors = site_factors[: _count_spikes(site_factors, scatter_sum, added_count)]

        # The new mean also changes the residuals of earlier sites: on average, against the shift.
        mean_change = (old_root @ (old_mean - mean)).float().square().sum(0)
        scatter = self.factors.square().sum(0) + self.diagonal_scatter + mean_change
        scatter = scatter + added_count * shift**2 + clip_weights**2 @ residuals.square_()
        shift_factor = shift * (added_count + added_count**2 / old_count if has_shift else 0) ** 0.5
        stacked = torch.cat([self.factors, shift_factor[None], site_factors]).double()
        left = leverage.compute_left_singular_vectors(stacked, self._compute_max_rank())
        self.factors = torch.zeros_like(self.factors)
        self.factors[: left.shape[1]] = left.T @ stacked
        self.diagonal_scatter = (scatter - self.factors.square().sum(0)).clamp(min=0)

    def get_covariance_factors(self) -> tuple[Tensor, Tensor]:
        """Return the loadings L and variances v of the covariance L.T @ L + diag(v)."""
        return self.factors / self.subject_count**0.5, self.diagonal_scatter / self.subject_count

    def apply_precision(self, rows: Tensor, ridge: Tensor | float) -> Tensor:
        """Return `rows @ inv(covariance + diag(ridge))`, by the Woodbury identity."""
        loadings, variances = self.get_covariance_factors()
        diagonal = variances + ridge
        scaled = loadings / diagonal
        inner = multiply_matrices(scaled, loadings.T).double()
        inner.diagonal().add_(1)
        scores = torch.linalg.solve(inner, multiply_matrices(rows, scaled.T).double(), left=False)
        return (rows / diagonal).sub_(multiply_matrices(scores.float(), scaled))

    def select_smoothing(self) -> float:
        """Return the smoothing of the conditional mean that minimizes Mallows' Cp."""
        solved = self.apply_precision(self.cross_moment.float(), 0.1).double()
        whitened_moment = solved @ self.cross_moment.T

        def compute_cp(smoothing: float) -> float:
            smoother = self.compute_smoother(smoothing)
            explained = ((2 * smoother - smoother @ self.gram @ smoother) * whitened_moment).sum()
            return float(2 * self.feature_count * (smoother * self.gram).sum() - explained)

        return min(SMOOTHING_CANDIDATES, key=compute_cp)

    def sample_targets(self, count: int) -> Tensor:
        grid = np.linspace(*self.schema.target_range, 256)
        density = torch.tensor(self.target_histogram.estimate_density(grid), device=self.device)
        return torch.tensor(grid, device=self.device)[density.multinomial(count, True)].float()

    def sample_inputs(self, target: Tensor) -> Tensor:
        count = len(target)
        totals = (self.gram[KNOT_COUNT:, :KNOT_COUNT].sum(1) + 1e-9).split(self.schema.level_counts)
        one_hot = [torch.diag(torch.ones_like(t))[t.multinomial(count, True)] for t in totals]
        levels = torch.cat([self.gram.new_zeros(count, 0), *one_hot], 1).float()
        loadings, variances = self.get_covariance_factors()
        latent = target.new_empty(count, len(loadings)).normal_()
        design = torch.cat([self.compute_basis(target, levels).float(), latent], 1)
        x = multiply_matrices(design, torch.cat([self.mean.float(), loadings]))
        return torch.cat([x.addcmul_(torch.randn_like(x), variances.sqrt()), levels], 1)

    def score_samples(self, data: PreparedDataset) -> Tensor:
        residuals = self._compute_residuals(data)
        return -(residuals * self.apply_precision(residuals, 0.02)).sum(1)

    def get_state(self) -> Arrays:
        arrays = convert_to_arrays({name: getattr(self, name) for name in _STATE_TENSORS})
        return arrays | {"target_histogram": self.target_histogram.sums}

    def set_state(self, state: Arrays) -> None:
        for name in _STATE_TENSORS:
            setattr(self, name, torch.from_numpy(state[name]).to(self.device))
        self.target_histogram = TargetHistogram(state["target_histogram"])

    def _compute_residuals(self, data: PreparedDataset) -> Tensor:
        x, levels = data.inputs.tensor_split([self.feature_count], 1)
        basis = self.compute_basis(data.target, levels)
        return torch.addmm(x, basis.float(), self.mean.float(), alpha=-1)

    def _compute_max_rank(self) -> int:
        """Return the number of factors that the subjects so far allow.

        Factors reveal membership in proportion to sqrt(n_features) * rank / n_subjects. A large
        federation can add them late. A small one needs all that its leverage limit allows.
        """
        per_factor = min(self.schema.subject_count / MAX_FACTORS, 12 * self.feature_count**0.5)
        rank = int(self.subject_count / max(per_factor, MIN_SUBJECTS_PER_FACTOR) + 1e-9)
        return min(rank, len(self.factors))


def _count_spikes(factors: Tensor, scatter_sum: float, subject_count: int) -> int:
    """Return how many leading factors exceed the Marchenko-Pastur edge of the remaining scatter.

    A factor below that edge fits only noise, which reveals membership and predicts nothing.
    """
    feature_count = factors.shape[1]
    for index, eigenvalue in enumerate(factors.square().sum(1).tolist()):
        row_count, column_count = subject_count - index, feature_count - index
        if eigenvalue < scatter_sum * (row_count**-0.5 + column_count**-0.5) ** 2:
            return index
        scatter_sum -= eigenvalue
    return len(factors)


def _select_rank(factors: Tensor, held_out: Tensor) -> int:
    """Return the rank beyond which no factor explains more of `held_out` than noise does."""
    rank, feature_count = factors.shape
    explained = (held_out @ torch.nn.functional.normalize(factors).T).square().mean(0)
    noise = (held_out.square().sum(1).mean() - explained.sum()) / max(feature_count - rank, 1)
    indices = (explained > 1.5 * noise).nonzero()
    return int(indices.max()) + 1 if len(indices) else 0
