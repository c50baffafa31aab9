"""Equations 30 to 32 against values computed by hand."""

import numpy as np

from tnfl_flower.experiments import robustness

# After each of five hops, the error at each of four centers.
ERRORS = np.array([[9, 8, 2, 9], [4, 8, 3, 7], [5, 6, 1, 7], [6, 3, 2, 5], [3, 4, 5, 4]], float)


def test_client_range_matches_equation_30():
    assert robustness.compute_client_range(ERRORS[:3]).tolist() == [5, 2, 2, 2]


def test_degradation_sums_only_increases():
    by_hop = robustness.compute_global_errors(ERRORS, np.array([1, 0, 3, 0]))
    assert by_hop.tolist() == [3.75, 3.25, 2, 3, 4.5]
    assert robustness.compute_degradation(by_hop) == 2.5


def test_forgetting_covers_the_first_half_of_the_centers():
    rates = robustness.compute_forgetting(ERRORS, [2, 0, 2, 1, 3])
    assert {hop: later_rates.tolist() for hop, later_rates in rates.items()} == {
        0: [50, -50, 0, 150],
        1: [25, 50, -25],
    }
