"""Numbers that stand for a missing value: codes such as -999, infinities and some zeros."""

import numpy as np

from tnfl_strategies.protocol.errors import TnflError, format_names

LOW_CODES = (-1, -3, -7, -8, -9, -77, -88, -99, -777, -888, -999, -9999, -99999)
HIGH_CODES = (999, 9999, 99999)
MIN_OTHER_VALUES = 5
MIN_ZERO_DISTANCE = 4
"""Distance of 0 from a feature's other values, in standard deviations, that makes it a code."""


def mask_sentinel_values(values: np.ndarray, is_exempt: np.ndarray | None = None) -> np.ndarray:
    """Set codes and infinities in `values` (n_features, n_samples) to NaN, in place.

    Return which features changed. In features that `is_exempt` marks, only infinities do.
    """
    low, high = (bound.reduce(values, 1, initial=np.nan) for bound in (np.fmin, np.fmax))
    is_changed = np.isinf(low) | np.isinf(high)
    for index in np.flatnonzero(is_changed | np.isin(low, LOW_CODES) | np.isin(high, HIGH_CODES)):
        row = values[index]
        row[np.isinf(row)] = np.nan
        if is_exempt is not None and is_exempt[index]:
            continue
        # One feature can have several codes, so candidates are compared with the non-codes.
        is_candidate = np.isin(row, LOW_CODES + HIGH_CODES)
        others = row[~is_candidate & ~np.isnan(row)]
        for code, count in zip(*np.unique(row[is_candidate], return_counts=True), strict=True):
            if _is_code(code, int(count), others):
                row[row == code], is_changed[index] = np.nan, True
    return is_changed


def find_sentinel_values(values: np.ndarray) -> np.ndarray:
    """Return which features of `values` (n_features, n_samples) hold a code or an infinity."""
    return mask_sentinel_values(values.copy())


def build_sentinel_error(file_name: str, names: list[str]) -> TnflError:
    return TnflError(
        f"In {file_name}, {format_names(names)} holds infinite values, or a code such as -9 or "
        "999 for those that are missing. Leave missing values empty."
    )


def find_zero_coded_features(values: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `values` in which 0 stands for a missing value.

    In such a column all other values are positive, continuous and far from 0.
    """
    candidates = np.flatnonzero(np.fmin.reduce(values, 0, initial=np.nan) == 0)
    indices = []
    for index in candidates:
        others = values[:, index][values[:, index] > 0]
        if len(others) < max(2 * MIN_OTHER_VALUES, len(values) / 2):
            continue
        mean, sd = others.mean(), others.std()
        is_distant = mean > MIN_ZERO_DISTANCE * sd and others.min() > mean / 4
        if is_distant and len(np.unique(others)) > MIN_OTHER_VALUES:
            indices.append(index)
    # A large panel has one unit. If 0 is a measured value in most features, it is in all.
    is_measured = values.shape[1] > 300 and len(indices) < len(candidates) / 2
    return np.array([] if is_measured else indices, int)


def _is_code(code: float, count: int, others: np.ndarray) -> bool:
    if len(others) < MIN_OTHER_VALUES:
        return code <= -99
    if -9 < code < 0:
        # Such small codes are also values of logarithms and of scores around 0.
        return bool(count > 1 and others.min() > 0 and len(np.unique(others)) > MIN_OTHER_VALUES)
    if code < 0 <= others.min():
        return True
    # One count among thousands of genes can be 999 by chance.
    is_count = code > 0 and count == 1 and not (others % 1).any()
    return bool(np.abs(others - code).min() > 3 * np.ptp(others)) and not is_count
