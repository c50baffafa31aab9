"""Tests of interactions against the true target, under an additive null model.

Any network has some synergy, and a nonlinear scale of the target gives synergy to every pair. The
null is therefore target = g(sum of one smooth term for each feature). A group is tested with a
score test of its features' product, whose variance is clustered by subject.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from tnfl_clients.learners.spline import compute_hat_basis
from tnfl_clients.matmul import multiply_matrices
from tnfl_flower.analysis.multiple_testing import FALSE_DISCOVERY_RATE

MIN_TEST_SUBJECTS = 30
SUBJECTS_PER_TERM = 10
MAX_SELECTED_TERMS = 10
MAX_BATCH_VALUES = 2**21
NORMAL_QUANTILE = 1.96


class AdditiveNull:
    """The fitted null model.

    `x` (n_samples, n_candidates) has the most influential feature first. `linear_predictor`
    (n_samples,) is the clock's linear part. `metadata` has the columns age and subject_id.
    """

    def __init__(self, x: Tensor, linear_predictor: Tensor, metadata: pd.DataFrame) -> None:
        self.x, target = x.T.contiguous(), torch.tensor(metadata["age"].to_numpy(float))
        self.subject_index = torch.tensor(pd.factorize(metadata["subject_id"])[0])
        self.subject_count = int(self.subject_index.max()) + 1
        strata = metadata.reindex(columns=["center", "sex", "tissue"]).astype("string").fillna("")
        max_terms, x = self.subject_count // SUBJECTS_PER_TERM, x.double()
        powers = torch.cat([torch.stack([x, x**2], 2).flatten(1), x**3, x.abs()], 1)[:, :max_terms]
        terms = torch.cat([linear_predictor.double()[:, None], powers], 1)
        offsets = torch.tensor(pd.get_dummies(strata).to_numpy(float))[:, :max_terms]
        levels = torch.linspace(0.01, 0.99, min(3 + self.subject_count // 100, 12)).double()
        # Gauss-Newton steps for the sum inside the link g, which starts as a straight line.
        slope, link = torch.ones_like(target), torch.ones_like(target)[:, None]
        total = terms @ _solve_least_squares([terms, link, offsets], target)
        for _ in range(3):
            if len(knots := total.quantile(levels).unique()) < 2:
                break
            link, step = compute_hat_basis(total, knots), 1e-3 * total.std()
            knot_values = _solve_least_squares([link, offsets], target)
            slope = (compute_hat_basis(total + step, knots) - link) @ knot_values / step
            update = _solve_least_squares([slope[:, None] * powers, link, offsets], target)
            total = total + 0.5 * powers @ update
        design = torch.cat([terms, slope[:, None] * powers, link, offsets], 1)
        design /= design.norm(dim=0).clamp(min=1e-12)
        vectors, singular_values, _ = torch.linalg.svd(design, full_matrices=False)
        basis = vectors[:, singular_values > 1e-6 * singular_values[0]]
        self.basis, self.residuals = basis.float(), (target - basis @ (target @ basis)).float()
        self.leverage_correction = (1 - self.basis.square().sum(1)).clamp(min=0.05).rsqrt()

    def test_stepwise(self, groups: Tensor) -> pd.DataFrame:
        """Return `test_groups`, with the most significant products added to the null in turn.

        Otherwise a true pair would make every pair of its features' correlates significant.
        """
        table, threshold = self.test_groups(groups), FALSE_DISCOVERY_RATE / len(groups)
        selected: list[int] = []
        pending = table.index[table["p"] < threshold]
        while len(pending) and len(selected) < MAX_SELECTED_TERMS:
            selected.append(best := table["p"][pending].idxmin())
            term = self._residualize(self.x[groups[best]].prod(0)[None])[0]
            term /= term.norm()
            self.basis = torch.cat([self.basis, term[:, None]], 1)
            self.residuals = self.residuals - term * (term @ self.residuals)
            pending = table["p"][pending.drop(best)].nsmallest(5 * MAX_SELECTED_TERMS).index
            if len(pending):
                table.loc[pending] = self.test_groups(groups[pending.tolist()]).set_axis(pending)
                pending = pending[table["p"][pending] < threshold]
        if selected and len(remaining := table.index.drop(selected)):
            table.loc[remaining] = self.test_groups(groups[remaining.tolist()]).set_axis(remaining)
        return table

    def test_groups(self, groups: Tensor) -> pd.DataFrame:
        """Return the `coefficient` and `p` of the product of each row of `groups`.

        `null_mean` and `null_rms` are the magnitudes that a product term exceeds by chance in 5%
        of additive cohorts of this size.
        """
        size = groups.shape[1]
        # Terms of one feature are shared between groups, so they are projected only once.
        powers = [self._residualize(self.x**power) for power in (1, 2)]
        subsets = [list(s) for count in range(2, size) for s in combinations(range(size), count)]
        step = max(1, MAX_BATCH_VALUES // (len(self.residuals) * (1 + 2 * size + len(subsets))))
        tables = []
        for batch in groups.split(step):
            linear, quadratic = (list(power[batch.T]) for power in powers)
            products = [self._residualize(self.x[batch[:, subset]].prod(1)) for subset in subsets]
            tables.append(self._test_batch(batch, torch.stack(linear + products + quadratic, 1)))
        return pd.concat(tables, ignore_index=True)

    def _residualize(self, terms: Tensor) -> Tensor:
        return terms - multiply_matrices(multiply_matrices(terms, self.basis), self.basis.T)

    def _test_batch(self, groups: Tensor, nuisance: Tensor) -> pd.DataFrame:
        """`nuisance` (n_groups, n_terms, n_samples) has each group's lower-order terms."""
        product = self.x[groups].prod(1)
        stacked = torch.stack([self._residualize(product), self.residuals.expand_as(product)], 1)
        ridge = 1e-5 * product.shape[1] * torch.eye(nuisance.shape[1])
        gram = (nuisance @ nuisance.mT).double() + ridge
        weights = torch.linalg.solve(gram, (nuisance @ stacked.mT).double()).float()
        term, residuals = (stacked - weights.mT @ nuisance).unbind(1)
        scores, information = term * residuals, term.square().sum(1)
        subject_scores = scores.new_zeros(len(groups), self.subject_count)
        subject_scores.index_add_(1, self.subject_index, scores * self.leverage_correction)
        # A product that the null already spans, such as that of a constant, cannot be tested.
        information = information.where(information > 1e-4 * product.square().sum(1), torch.nan)
        coefficient = (scores.sum(1) / information).numpy()
        error = (subject_scores.norm(dim=1) / information).numpy()
        with np.errstate(invalid="ignore", divide="ignore"):
            p = 2 * stats.norm.sf(np.abs(coefficient / error).astype(float))
        columns = {
            "null_mean": NORMAL_QUANTILE * error * product.mean(1).abs().numpy(),
            "null_rms": NORMAL_QUANTILE * error * product.square().mean(1).sqrt().numpy(),
        }
        return pd.DataFrame(columns).assign(coefficient=coefficient, p=p)


def _solve_least_squares(blocks: list[Tensor], target: Tensor) -> Tensor:
    """Regress `target` on the columns of all `blocks`, and return the first block's weights."""
    design = torch.cat(blocks, 1)
    gram = design.T @ design
    gram.diagonal().mul_(1 + 1e-8).add_(1e-9)
    return torch.linalg.solve(gram, design.T @ target)[: blocks[0].shape[1]]
