"""Detection of samples and values that are implausible under a clock's training moments."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.metadata import get_subject_ids
from tnfl_clients.data.value_types import PER_MILLION_TYPES
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.preprocessing.scale_checks import (
    MAX_LOGARITHM,
    MAX_MARKER_COUNT,
    Moments,
    detect_isolated_unit_mismatch,
    detect_log_base_mismatch,
    detect_log_unit_mismatch,
    detect_unit_mismatch,
    estimate_log_moments,
    has_individual_units,
)

MAX_SAMPLE_DISTANCE, MAX_SAMPLE_SHIFT, MAX_CENTER_SHIFT = 6.0, 4.0, 2.5
"""Limits of a sample's median absolute z-score, and of its median z-score alone and in a center."""
MAX_MARKER_Z_SCORE, MAX_Z_SCORE = 10.0, 50.0
"""Limits of one value: for a positive marker that has a unit of its own, and for any feature."""
MAX_MARKER_LOG_Z_SCORE, MIN_MARKER_FACTOR = 7.0, 3.5
"""A raw marker may be skewed, so a high value must also be extreme in logarithms."""
MIN_UNIT_SUBJECTS, MIN_MOMENT_SUBJECTS = 3, 10
MAX_MOMENT_ROWS = 500
MIN_LOG_PANEL_FEATURES = 40


class ScaleCheck(NamedTuple):
    """The result for one center.

    `is_mismatch` marks the samples on another scale, and `problem` is the cause if that holds for
    the whole center. `shift` is the median over samples of the absolute median z-score.
    """

    is_mismatch: np.ndarray
    problem: str
    shift: float


def check_center_scale(model: ClockModel, center: Dataset, is_kept: np.ndarray) -> ScaleCheck:
    """Compare all features of one center's samples, except those in `is_kept`, with the clock's."""
    distance, shift = np.zeros((2, len(center)))
    preprocessor, checked = model.preprocessor, np.flatnonzero(~is_kept)
    checked = checked[:: len(checked) // 200 + 1]
    for rows in model.list_row_blocks(len(center)) if len(checked) else ():
        z_scores = preprocessor.standardize(center[rows])[:, checked.tolist()]
        distance[rows] = z_scores.abs().nanmedian(1).values
        # A few features may all increase with age, so their common shift is no evidence.
        shift[rows] = z_scores.nanmedian(1).values.abs() * (len(checked) >= 10)
    is_mismatch = (distance > MAX_SAMPLE_DISTANCE) | (shift > MAX_SAMPLE_SHIFT)
    is_skipped = is_kept | (preprocessor.tensors["scale"] > 0).numpy()
    mean = np.where(is_skipped, np.nan, _compute_moments(preprocessor, center).mean)
    problem = ""
    if factor := detect_log_base_mismatch(mean, _get_training_moments(preprocessor)):
        problem = f"{factor:.2f} times the clock's, as logarithms to another base are. Convert them"
    elif is_mismatch.mean() > 0.5 or (shift > MAX_CENTER_SHIFT).sum() > max(len(center) / 2, 1):
        problem = (
            "far from the training mean in most features. Check for logged against raw values, "
            "and for their unit"
        )
    return ScaleCheck(is_mismatch | bool(problem), problem, np.median(np.nan_to_num(shift)))


@np.errstate(all="ignore")
def find_implausible_values(model: ClockModel, center: Dataset) -> np.ndarray:
    """Return a mask of shape (n_rows, n_features) for one center's values of the clock's features.

    A value is implausible on its own, or because its feature has another unit at this center.
    """
    preprocessor, values = model.preprocessor, center.array
    mask = np.zeros(values.shape, bool)
    if preprocessor.schema.value_type in PER_MILLION_TYPES:
        return mask
    is_beta = preprocessor.schema.value_type == "betas"
    has_units = not is_beta and _is_marker_panel(preprocessor)
    for rows in model.list_row_blocks(len(center)):
        z_scores = preprocessor.standardize(center[rows]).numpy()
        # On a panel's common log scale, a value at or below 0 is valid although it has no z-score.
        mask[rows] = (np.abs(z_scores) > MAX_Z_SCORE) & (has_units | ~np.isneginf(z_scores))
        if is_beta:
            # A probe with a small variance has genuine outliers anywhere between 0 and 1.
            mask[rows] &= (values[rows] < 0) | (values[rows] > 1)
        elif has_units:
            mask[rows] |= _find_marker_outliers(preprocessor, z_scores)
    if not is_beta:
        mask |= _find_mismatched_features(preprocessor, center, has_units)
    return mask & ~np.isnan(values)


def _is_marker_panel(preprocessor: Preprocessor) -> bool:
    """Return whether the features have individual units, unlike an omics panel in logarithms."""
    features, mean = preprocessor.schema.features, _get_training_moments(preprocessor).mean
    raw_mean = np.where(preprocessor.tensors["scale"] > 0, np.exp(mean), mean)
    is_log_panel = len(features) >= MIN_LOG_PANEL_FEATURES and raw_mean.max() < MAX_LOGARITHM
    return len(features) <= MAX_MARKER_COUNT and has_individual_units(features) and not is_log_panel


def _find_marker_outliers(preprocessor: Preprocessor, z_scores: np.ndarray) -> np.ndarray:
    """Return the values that are extreme, and a large multiple or fraction of the training mean."""
    reference = _get_training_log_moments(preprocessor)
    logs = _convert_to_logs(preprocessor, z_scores)
    difference = np.abs(logs - reference.mean)
    # A positive marker cannot be many standard deviations below its mean, except in logarithms.
    is_low = (z_scores < -4) & np.isfinite(logs) & (difference > MAX_MARKER_Z_SCORE * reference.sd)
    is_extreme = is_low | (np.abs(z_scores) > MAX_MARKER_Z_SCORE)
    min_difference = np.maximum(np.log(MIN_MARKER_FACTOR), MAX_MARKER_LOG_Z_SCORE * reference.sd)
    return is_extreme & (difference > min_difference)


def _find_mismatched_features(
    preprocessor: Preprocessor, center: Dataset, has_units: bool
) -> np.ndarray:
    """Return the features that are in another unit, or all 0, at this center."""
    subject_count = get_subject_ids(center.metadata).nunique()
    is_mismatch = np.zeros(len(center.features), bool)
    if subject_count >= MIN_MOMENT_SUBJECTS:
        moments = _compute_moments(preprocessor, center)
        reference = _get_training_moments(preprocessor)
        is_mismatch = np.where(
            preprocessor.tensors["scale"] > 0,
            detect_log_unit_mismatch(moments, reference),
            detect_unit_mismatch(moments, reference),
        )
        is_zero = np.fmax.reduce(np.abs(center.array)) == 0
        is_mismatch |= is_zero & ~(np.abs(moments.mean - reference.mean) <= 2 * reference.sd)
    if has_units and subject_count >= MIN_UNIT_SUBJECTS:
        z_scores = preprocessor.standardize(center).numpy()
        logs = pd.DataFrame(_convert_to_logs(preprocessor, z_scores))
        logs = logs.where(np.isfinite(logs))
        counts = logs.count().clip(upper=subject_count).to_numpy()
        is_mismatch |= (counts >= MIN_UNIT_SUBJECTS) & detect_isolated_unit_mismatch(
            Moments(logs.mean().to_numpy(), logs.std().to_numpy()),
            _get_training_log_moments(preprocessor),
            counts,
        )
    return is_mismatch


def _get_training_moments(preprocessor: Preprocessor) -> Moments:
    return Moments(*(preprocessor.tensors[name][0].numpy() for name in ("mean", "sd")))


def _get_training_log_moments(preprocessor: Preprocessor) -> Moments:
    """Return NaN for features that are often near or below 0, such as dosages and scores."""
    moments, scale = _get_training_moments(preprocessor), preprocessor.tensors["scale"].numpy()
    is_logged = (scale == 1) | (scale > 1) & (moments.mean > 2 * moments.sd)
    estimate = np.where(scale == 0, estimate_log_moments(moments), np.nan)
    return Moments(*np.where(is_logged, moments, estimate))


def _convert_to_logs(preprocessor: Preprocessor, z_scores: np.ndarray) -> np.ndarray:
    """Return the logarithms of the values, with the differences between tissues removed."""
    mean, sd = _get_training_moments(preprocessor)
    values = mean + sd * z_scores
    # A raw 0 is restored only up to the rounding error of float32.
    raw_logs = np.log(np.where(values > 1e-5 * mean, values, 0))
    return np.where(preprocessor.tensors["scale"] > 0, values, raw_logs)


def _compute_moments(preprocessor: Preprocessor, center: Dataset) -> Moments:
    """Return the moments of a subset of the rows, on the scale of the training moments."""
    z_scores = preprocessor.standardize(center[:: len(center) // MAX_MOMENT_ROWS + 1])
    z_scores = z_scores.where(z_scores.isfinite(), np.nan)
    z_mean = z_scores.nanmean(0)
    z_sd = (z_scores - z_mean).square().nanmean(0).sqrt()
    mean, sd = _get_training_moments(preprocessor)
    return Moments(mean + sd * z_mean.numpy(), sd * z_sd.numpy())
