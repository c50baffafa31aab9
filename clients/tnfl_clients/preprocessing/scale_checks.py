"""Comparison of a center's feature moments with a reference: other centers, or a clock."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tnfl_clients.data.identifiers import CPG, detect_identifier_type
from tnfl_clients.preprocessing.sufficient_statistics import (
    OBSERVED_COUNT,
    TARGET_SQUARE_SUM,
    TARGET_SUM,
    compute_mean_and_sd,
)
from tnfl_strategies.protocol.errors import TnflError, format_names

MAX_UNIT_CHECK_FEATURES = 300
"""Columns of a larger panel share one unit, and some of them differ widely by chance."""
MAX_MARKER_COUNT = 100
MIN_LARGE_FACTOR = 8
MIN_SMALL_FACTOR = 2.3
"""Urea in mmol/L and urea nitrogen in mg/dL differ by a factor of 2.8."""
MAX_LOG_SD = 1.5
"""A marker with a wider spread of logarithms, such as a cytokine, may shift widely in disease."""
MAX_LOGARITHM = 40
LOG_BASE_FACTORS = np.log([np.log(2), np.log(10), np.log10(2)])
"""Logarithms of the factors between natural, binary and decimal logarithms."""


class Moments(NamedTuple):
    """The mean and standard deviation of each feature, with NaN where they are undefined."""

    mean: np.ndarray
    sd: np.ndarray


def has_individual_units(features: list[str]) -> bool:
    """Return whether each of `features` may have a different unit, as clinical markers do."""
    return len(features) <= MAX_UNIT_CHECK_FEATURES and not detect_identifier_type(features)


@np.errstate(all="ignore")
def estimate_log_moments(raw: Moments) -> Moments:
    """Return the log-normal estimate of the moments of log(x), for features clearly above 0."""
    variance = np.where(raw.mean > 2 * raw.sd, np.log1p((raw.sd / raw.mean) ** 2), np.nan)
    return Moments(np.log(raw.mean) - variance / 2, np.sqrt(variance))


@np.errstate(all="ignore")
def detect_log_base_mismatch(mean: np.ndarray, reference: Moments) -> float | None:
    """Return the factor between two logarithm bases, if it explains the difference in means.

    A batch effect shifts each feature differently, whereas another base multiplies all equally.
    """
    magnitude, is_shared = np.abs(reference.mean), np.isfinite(mean * reference.mean)
    is_informative = is_shared & (magnitude > np.maximum(2 * reference.sd, 1))
    if is_informative.sum() < max(10, is_shared.sum() / 4):
        return None
    if magnitude[is_shared].max() > MAX_LOGARITHM:
        return None
    factors = np.log(np.abs(mean / reference.mean)[is_informative])
    for base in (*LOG_BASE_FACTORS, *-LOG_BASE_FACTORS):
        if abs(np.median(factors) - base) < 0.12 and np.median(np.abs(factors - base)) < 0.15:
            return float(np.exp(base))
    return None


@np.errstate(all="ignore")
def detect_unit_mismatch(raw: Moments, reference: Moments) -> np.ndarray:
    """Return the features whose mean and standard deviation differ by the same large factor."""
    factors = np.log(raw.mean / reference.mean)
    is_proportional = np.abs(factors - np.log(raw.sd / reference.sd)) < np.log(2)
    is_separated = np.abs(raw.mean - reference.mean) > 2 * np.maximum(raw.sd, reference.sd)
    return is_proportional & is_separated & (np.abs(factors) > np.log(MIN_LARGE_FACTOR))


def detect_log_unit_mismatch(logs: Moments, reference: Moments) -> np.ndarray:
    """As `detect_unit_mismatch`, from the moments of logarithms, which skewed features need."""
    shift = np.abs(logs.mean - reference.mean)
    return (shift > np.log(MIN_LARGE_FACTOR)) & (shift > 4 * np.maximum(logs.sd, reference.sd))


@np.errstate(all="ignore")
def detect_isolated_unit_mismatch(
    logs: Moments, reference: Moments, subject_count: float | np.ndarray
) -> np.ndarray:
    """Return the features whose unit differs although their distributions overlap.

    Another unit shifts the logarithms of one feature and preserves their spread. Disease and
    batch effects shift several features, so nothing is returned if further features are shifted
    by a factor too small for `detect_log_unit_mismatch`.
    """
    difference = np.abs(logs.mean - reference.mean)
    shift, is_large = difference / reference.sd, difference > np.log(MIN_LARGE_FACTOR)
    standard_error = 1 / np.sqrt(subject_count)
    is_mismatch = shift > np.maximum(np.where(is_large, 1.5, 2), 4.5 * standard_error)
    is_mismatch &= (difference > np.log(MIN_SMALL_FACTOR)) & (logs.sd < 2 * reference.sd)
    is_mismatch &= logs.sd > (0.5 - standard_error) * reference.sd
    is_mismatch &= (reference.sd < MAX_LOG_SD) & (len(shift) <= MAX_MARKER_COUNT)
    # In a panel of logarithms, such as NPX, an additive batch effect resembles a small factor.
    is_mismatch &= is_large | (reference.mean > np.log(MAX_LOGARITHM)).any()
    is_shifted = (shift > 1 + 2 * standard_error) & ~is_large
    return is_mismatch & (is_shifted.sum() - is_shifted < max(1, np.isfinite(shift).sum() / 20))


@np.errstate(all="ignore")
def check_scale(
    local: np.ndarray,
    previous: np.ndarray,
    features: list[str],
    is_kept: Callable[[str], bool] | None = None,
) -> None:
    """Raise `TnflError` if a center's values differ in scale or unit from the previous centers'.

    `local` and `previous` are sufficient statistics. Features for which `is_kept` is true are
    exempt. Of a whole array, a subset of the features is compared.
    """
    indices = np.arange(0, len(features), len(features) // 5000 + 1)
    if is_kept:
        indices = indices[[not is_kept(features[index]) for index in indices]]
    local, previous = local[:, indices], previous[:, indices]
    scales, reference_scales = (
        [*map(Moments, *compute_mean_and_sd(sums), strict=True)] for sums in (local, previous)
    )
    raw, reference = scales[0], reference_scales[0]
    if not (is_shared := (raw.sd > 0) & (reference.sd > 0)).any():
        return
    means = np.array([raw.mean, reference.mean])[:, is_shared]
    if detect_identifier_type(features) is CPG and ((means >= 0) & (means <= 1)).all():
        return
    ratio = np.median((raw.sd / reference.sd)[is_shared])
    shifts = ((raw.mean - reference.mean) / np.maximum(raw.sd, reference.sd))[is_shared]
    shift = np.median(np.abs(shifts))
    # Between newborns and centenarians, all features that were selected for age may be shifted.
    is_comparable = _have_overlapping_targets(local, previous)
    is_one_sided = len(shifts) >= 10 and shift > 4 and abs(np.sign(shifts).mean()) > 0.9
    if abs(np.log(ratio)) > np.log(6) or shift > 15 or (is_one_sided and is_comparable):
        raise TnflError(
            "Its values are on another scale than those of the centers before it: the median "
            f"ratio of standard deviations is {ratio:.2g}, and the median shift is {shift:.2g} "
            "standard deviations. Check for logged against raw values, and for the base of the "
            "logarithm. --keep exempts columns whose difference is real."
        )
    if factor := detect_log_base_mismatch(raw.mean, reference):
        raise TnflError(
            f"Its values are on another scale: {factor:.2f} times those of the centers before it, "
            "as logarithms to another base are. Convert them."
        )
    if not has_individual_units(features):
        return
    is_mismatch = detect_unit_mismatch(raw, reference)
    for logs, reference_logs in zip(scales[1:], reference_scales[1:], strict=True):
        is_mismatch |= detect_log_unit_mismatch(logs, reference_logs)
    if is_comparable:
        row_count = 1 / (1 / local[OBSERVED_COUNT] + 1 / previous[OBSERVED_COUNT])
        is_mismatch |= detect_isolated_unit_mismatch(
            _get_log_moments(scales), _get_log_moments(reference_scales), row_count
        )
    if is_mismatch.any():
        raise TnflError(
            f"It seems to give {format_names(features[i] for i in indices[is_mismatch])} in "
            "another unit than the centers before it. Convert the column, exclude it with "
            "--ignore, or pass it to --keep if the difference is real."
        )


def _get_log_moments(scales: list[Moments]) -> Moments:
    """Return the moments of log(x): exact where `scales` has them, and else estimated."""
    estimate = estimate_log_moments(scales[0])
    if len(scales) == 1:
        return estimate
    return Moments(*np.where(np.isfinite(scales[1].mean), scales[1], estimate))


def _have_overlapping_targets(local: np.ndarray, previous: np.ndarray) -> bool:
    """Return whether the target's means are within two standard deviations of each other."""
    totals = np.array([local.sum(1), previous.sum(1)]).T
    mean, mean_square = totals[[TARGET_SUM, TARGET_SQUARE_SUM]] / totals[OBSERVED_COUNT]
    return bool((mean[0] - mean[1]) ** 2 <= 4 * (mean_square - mean**2).max())
