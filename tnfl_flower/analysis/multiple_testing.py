"""Correction of p values for multiple testing."""

import numpy as np
from scipy import stats

FALSE_DISCOVERY_RATE = 0.05


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini-Hochberg q values. NaN entries stay NaN and do not count as tests."""
    q_values = np.array(p_values, float)
    if (is_tested := ~np.isnan(q_values)).any():
        q_values[is_tested] = stats.false_discovery_control(q_values[is_tested])
    return q_values
