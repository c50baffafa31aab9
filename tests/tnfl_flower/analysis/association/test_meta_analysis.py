"""The meta-analysis against published results and its coverage in simulation."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects

from tnfl_strategies.aggregation.meta_analysis import Estimate, pool_estimates

# Colditz et al. 1994, JAMA 271:698: tuberculosis cases and non-cases in 13 trials of the BCG
# vaccine, among the vaccinated and among the controls.
BCG = np.array([
    [4, 119, 11, 128], [6, 300, 29, 274], [3, 228, 11, 209], [62, 13536, 248, 12619],
    [33, 5036, 47, 5761], [180, 1361, 372, 1079], [8, 2537, 10, 619], [505, 87886, 499, 87892],
    [29, 7470, 45, 7232], [17, 1699, 65, 1600], [186, 50448, 141, 27197], [5, 2493, 3, 2338],
    [27, 16886, 29, 17825],
])  # fmt: skip


def pool_arrays(coefficients, errors):
    return pool_estimates(
        [
            Estimate(people=5, events=None, coefficient=coefficient, standard_error=error)
            for coefficient, error in zip(coefficients, errors, strict=True)
        ]
    )


def test_bcg_trials_match_published_values_and_statsmodels():
    a, b, c, d = BCG.T
    ratios, variances = np.log(a / (a + b) / c * (c + d)), 1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)
    actual = pool_arrays(ratios, variances**0.5)
    assert np.exp(actual.random.coefficient).round(2) == 0.49
    assert actual.fixed.coefficient == pytest.approx(-0.4303, abs=1e-4)
    assert actual.tau_squared == pytest.approx(0.3088, abs=1e-4)
    assert (actual.q, actual.i_squared) == pytest.approx((152.233, 0.9212), abs=1e-3)
    expected = combine_effects(ratios, variances, method_re="dl").conf_int(use_t=True)[3]
    interval = actual.random.coefficient + np.array([-1, 1]) * actual.random.margin
    np.testing.assert_allclose(interval, expected)


@pytest.mark.parametrize("center_count", [2, 3, 10])
@pytest.mark.parametrize("tau", [0, 1, 3])
def test_random_effects_interval_has_nominal_coverage(center_count, tau):
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.7, 1.4, (2000, center_count))
    results = map(pool_arrays, rng.normal(0, np.hypot(errors, tau)), errors, strict=True)
    coverage = np.mean([abs(r.random.coefficient) < r.random.margin for r in results])
    assert 0.935 < coverage < (0.999 if tau < 3 else 0.975)


@pytest.mark.parametrize("center_count", [1, 3])
def test_one_center_or_equal_estimates_give_the_normal_interval(center_count):
    actual = pool_arrays([1.0] * center_count, [0.5] * center_count)
    error = 0.5 / center_count**0.5
    assert actual.random.margin == pytest.approx(stats.norm.ppf(0.975) * error)
    assert actual.random.p == pytest.approx(2 * stats.norm.sf(1 / error))
    assert actual.tau_squared == actual.i_squared == 0
