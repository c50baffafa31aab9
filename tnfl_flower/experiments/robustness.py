"""The paper's measures of robustness to the order. Errors are NaN at centers without test rows."""

from collections.abc import Sequence

import numpy as np


def compute_global_errors(errors: np.ndarray, test_counts: np.ndarray) -> np.ndarray:
    """Return the MAE over all test rows after each hop, from (n_hops, n_centers) MAEs."""
    return np.nan_to_num(errors) @ test_counts / test_counts.sum()


def compute_client_range(final_errors: np.ndarray) -> np.ndarray:
    """Return the range over orders (equation 30) of errors of shape (n_orders, n_centers)."""
    return np.ptp(final_errors, axis=0)


def compute_degradation(global_by_hop: np.ndarray) -> float:
    """Return the sum of all increases of the error from hop to hop (equation 31)."""
    return float(np.diff(global_by_hop).clip(min=0).sum())


def compute_forgetting(errors: np.ndarray, route: Sequence[int]) -> dict[int, np.ndarray]:
    """Return forgetting rates (equation 32, in percent) by the index of a center's first hop.

    Each array has one rate for each later hop; the last is the paper's. Only the first half of
    the centers is included.
    """
    centers = list(dict.fromkeys(route))
    rates = {}
    for center in centers[: len(centers) // 2]:
        later_errors = errors[route.index(center) :, center]
        if later_errors[0] > 0:
            rates[route.index(center)] = (
                100 * (later_errors[1:] - later_errors[0]) / later_errors[0]
            )
    return rates
