"""The leverage bound on covariance factors."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.replay import POLICY
from tnfl_clients.privacy import leverage


@given(st.integers(0, 10**6), st.integers(7, 80), st.integers(1, 4))
def test_leverage_bound_holds_with_heavy_tails_and_repeated_visits(seed, subject_count, visits):
    rows = np.random.default_rng(seed).standard_cauchy((subject_count * visits, 400)).clip(-50, 50)
    rows, subject_index = torch.tensor(rows), torch.arange(subject_count).repeat(visits)
    factors, _ = leverage.compute_bounded_factors(
        rows, subject_index, subject_count // 7, lambda mixing: mixing, POLICY
    )
    mixtures = torch.linalg.qr(torch.linalg.lstsq(rows.T, factors.T).solution).Q
    assert torch.bincount(subject_index, mixtures.square().sum(1)).max() <= 0.2
