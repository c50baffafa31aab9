"""Merged moments equal pooled ones, and no subject dominates them."""

from itertools import permutations

import numpy as np
import pytest
import torch

from tests.support.replay import fit_replay, prepare_sites
from tnfl_clients.privacy import leverage
from tnfl_flower import simulate


def simulate_with_outliers(subject_count):
    """Return a table in which the first two rows of site-2 are an outlier and a centenarian."""
    table = simulate(centers=3, people=subject_count, features=400)
    table["age"] = table["age"].clip(upper=75)
    outlier = table.query("center == 'site-2'").index[0]
    table.iloc[outlier, 4:] = np.random.default_rng(0).choice([-15, 15], 400).astype("float32")
    table.loc[outlier + 1, "age"] = 104
    return table


@pytest.fixture
def clipped(monkeypatch):
    """Record each site's rows, groups and row weights after clipping."""
    recorded = {"rows": [], "groups": [], "weights": []}
    shrink, bound = leverage.shrink_outliers, leverage.compute_bounded_factors

    def record_shrunk_rows(x, group, weights):
        recorded["groups"].append(group)
        recorded["rows"].append(shrink(x, group, weights).double())
        return recorded["rows"][-1].float()

    def compute_bounded_factors(*arguments):
        factors, weights = bound(*arguments)
        recorded["weights"].append(weights.double())
        return factors, weights

    monkeypatch.setattr(leverage, "shrink_outliers", record_shrunk_rows)
    monkeypatch.setattr(leverage, "compute_bounded_factors", compute_bounded_factors)
    return recorded


def compute_basis(replay, rows):
    return replay.compute_basis(rows.target, rows.inputs[:, replay.feature_count :])


def build_averaging_matrix(group):
    """Return the matrix that replaces each row by its group's mean."""
    same = (group[:, None] == group).double()
    return same / same.sum(1)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_merged_statistics_equal_pooled_clipped_statistics(order, clipped):
    preprocessor, parts = prepare_sites(simulate(centers=3, people=2400, features=40))
    parts = [parts[i] for i in order]
    replay = fit_replay(preprocessor, parts)
    x, basis = (
        torch.cat(clipped["rows"]),
        torch.cat([compute_basis(replay, rows) for rows in parts]),
    )
    grouped = torch.block_diag(*map(build_averaging_matrix, clipped["groups"])) @ basis
    torch.testing.assert_close(replay.gram, grouped.T @ grouped, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(replay.cross_moment, grouped.T @ x, atol=1e-3, rtol=1e-5)

    residuals = (x - basis @ replay.mean) * torch.cat(clipped["weights"])[:, None]
    pooled = (residuals.T @ residuals / 2400).float()
    loadings, variances = replay.get_covariance_factors()
    covariance = loadings.T @ loadings + variances.diag()
    torch.testing.assert_close(covariance.diag(), pooled.diag(), atol=0, rtol=0.01)
    assert (covariance - pooled).norm() < 0.05 * pooled.norm()


@pytest.mark.parametrize("subject_count", [60, 130, 200, 300, 390])
def test_no_subject_has_leverage_above_one_fifth(subject_count, clipped):
    preprocessor, parts = prepare_sites(simulate_with_outliers(subject_count))
    for route in ([1], *permutations(range(3))):
        for recorded in clipped.values():
            recorded.clear()
        replay = fit_replay(preprocessor, [parts[i] for i in route])
        x, basis = (
            torch.cat(clipped["rows"]),
            torch.cat([compute_basis(replay, parts[i]) for i in route]),
        )

        # The mean is a regression on the groups' bases; leverage is the hat matrix's diagonal.
        grouped = torch.block_diag(*map(build_averaging_matrix, clipped["groups"])) @ basis
        torch.testing.assert_close(replay.cross_moment, grouped.T @ x, atol=1e-3, rtol=1e-4)
        assert (grouped @ grouped.pinverse(1e-9)).diag().max() <= 0.2 + 1e-6

        # The factors are mixtures of the rows; a subject's leverage is its share of them.
        factors = replay.factors[replay.factors.any(1)].double()
        mixtures = torch.linalg.lstsq(x.T, factors.T).solution
        assert len(factors) and torch.allclose(x.T @ mixtures, factors.T, atol=1e-2)
        assert torch.linalg.qr(mixtures).Q.square().sum(1).max() <= 0.2


def test_difference_of_two_states_exposes_no_subject():
    """A site sends the state to one neighbor and receives it back in the next hop."""
    preprocessor, (sender, neighbor, _) = prepare_sites(simulate_with_outliers(150))
    sent, returned = (
        fit_replay(preprocessor, [sender]),
        fit_replay(preprocessor, [sender, neighbor]),
    )
    scatter = [replay.factors.T.double() @ replay.factors.double() for replay in (sent, returned)]
    values, vectors = torch.linalg.eigh(scatter[1] - scatter[0])
    learned = torch.cat(
        [returned.cross_moment - sent.cross_moment, vectors.T[values > 1e-3 * values.max()]]
    )
    span = torch.linalg.svd(learned, False).Vh[: np.linalg.matrix_rank(learned, 1e-4)]

    # The fraction of each subject's unique component that lies in the exposed subspace.
    x = neighbor.inputs[:, :400].double()
    others = [torch.cat([x[:i], x[i + 1 :]]) for i in range(len(x))]
    unique = [r - o.T @ torch.linalg.lstsq(o.T, r).solution for r, o in zip(x, others, strict=True)]
    recovered = [float((span @ part).square().sum() / part.square().sum()) for part in unique]
    assert len(span) > 5 and max(recovered) < 0.5


def test_replay_has_the_moments_of_the_rows():
    preprocessor, parts = prepare_sites(simulate(centers=3, people=3000, features=20))
    real = torch.cat([torch.cat([rows.inputs, rows.target[:, None] / 15], 1) for rows in parts])
    replay = fit_replay(preprocessor, parts)
    age = replay.sample_targets(30_000)
    synthetic = torch.cat([replay.sample_inputs(age), age[:, None] / 15], 1)
    torch.testing.assert_close(synthetic.mean(0), real.mean(0), atol=0.05, rtol=0)
    torch.testing.assert_close(synthetic.T.cov(), real.T.cov(), atol=0.15, rtol=0)
