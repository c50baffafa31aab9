"""Fits the preprocessor to the statistics of all sites: filtering, screening and scaling.

This module does not import torch, so that `tnfl check` starts quickly.
"""

from typing import NamedTuple

import numpy as np

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.value_types import PER_MILLION_TYPES
from tnfl_clients.data.values import MAX_FEATURES
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.preprocessing.sufficient_statistics import (
    ELIGIBLE_COUNT,
    LOG_OFFSETS,
    OBSERVED_COUNT,
    compute_mean_and_sd,
    compute_target_correlation,
)
from tnfl_clients.preprocessing.target_histogram import TargetHistogram
from tnfl_clients.privacy.auc_budget import select_panel_size
from tnfl_clients.serialization import Arrays
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names

MAX_MISSING_FRACTION = 0.1
MIN_LOG_GAIN = 0.1
"""Gain in Gaussian log-likelihood, in nats per row, from which a feature is log-transformed."""
CLIP_THRESHOLD = 3.0
MIN_EXPRESSED_FRACTION = 0.25
"""A gene must be expressed in this fraction of the (site, tissue) strata."""
MAX_ENCODED_FEATURES = 256
MAX_TARGET_CORRELATION = 0.998
POOLED_CORRELATION_WEIGHT = 0.1
"""Weight in a feature's panel score, relative to the correlation within sites."""


class FittedPreprocessing(NamedTuple):
    """The contents of a `Preprocessor`, as NumPy arrays."""

    schema: Schema
    arrays: Arrays


def fit_preprocessor(
    statistics: FeatureStatistics,
    features: list[str],
    config: TrainingConfig,
    data_config: DataConfig,
    max_features: int | None = None,
    min_expressed_fraction: float = MIN_EXPRESSED_FRACTION,
) -> FittedPreprocessing:
    """Select among `features`, which name the columns of `statistics`, and fit their scaling."""
    _validate_metadata(statistics, data_config.target)
    tissues, histogram = sorted(statistics.sums), statistics.target_histogram
    tissue_sums = [statistics.sums[tissue] for tissue in tissues]
    total, row_count = np.sum(tissue_sums, 0), sum(statistics.row_counts.values())
    mean, sd = compute_mean_and_sd(total)
    scale = _choose_scales(mean, sd)
    if statistics.value_type in PER_MILLION_TYPES:
        scale.fill(1 + LOG_OFFSETS.index(1))

    def select_scale(per_scale: np.ndarray) -> np.ndarray:
        return np.take_along_axis(per_scale, scale[None], 0)[0]

    mask = total[OBSERVED_COUNT] >= (1 - MAX_MISSING_FRACTION) * total[ELIGIBLE_COUNT] - 1e-6
    mask &= select_scale(sd) > 0
    mask &= statistics.expressed_counts >= min_expressed_fraction * statistics.stratum_count
    if not mask.any():
        raise TnflError("No feature is left: each is constant, rarely expressed or often missing.")
    _reject_target_copies(compute_target_correlation(total)[0] * mask, features, data_config)
    correlations = np.array([select_scale(compute_target_correlation(s)) for s in tissue_sums])
    tissue_weights = np.array([statistics.row_counts[tissue] for tissue in tissues]) / row_count
    correlation = tissue_weights @ correlations
    if config.screen:
        mask[mask] = screen_features(correlations[:, mask], tissue_weights, config.screen)
    else:
        ranks = _rank_descending(np.where(mask, np.abs(correlation), -1))
        mask &= ranks < (max_features or MAX_FEATURES)
    target_mean, target_sd = histogram.mean_and_sd
    rounding_step = 0.0
    if config.uses_closed_form:
        panel_size, rounding_step = select_panel_size(
            correlation[mask], histogram.subject_count, statistics.max_auc
        )
        products = select_scale(statistics.within_site_products)[mask]
        within_site = products / (total[OBSERVED_COUNT, mask] * target_sd)
        scores = np.abs(within_site + POOLED_CORRELATION_WEIGHT * correlation[mask])
        mask[mask] = _rank_descending(scores) < panel_size

    named_tissues = [tissue for tissue in tissues if tissue]
    means, sds = [select_scale(mean)], [select_scale(sd)]
    for tissue in named_tissues:
        tissue_mean, tissue_sd = map(select_scale, compute_mean_and_sd(statistics.sums[tissue]))
        means.append(np.where(np.isfinite(tissue_mean), tissue_mean, means[0]))
        sds.append(np.where(tissue_sd > 0, tissue_sd, sds[0]))
    ranks = _rank_descending(np.abs(correlation[mask]))
    arrays = {
        "mean": np.array(means, np.float32).compress(mask, 1),
        "sd": np.array(sds, np.float32).compress(mask, 1),
        "scale": scale[mask],
        "trend": correlation[mask].astype(np.float32),
        "partial": total[ELIGIBLE_COUNT, mask] < (1 - MAX_MISSING_FRACTION) * row_count,
        "encoded": ranks < (MAX_ENCODED_FEATURES if config.uses_closed_form else len(ranks)),
    }
    if rounding_step:
        arrays |= _round_statistics(arrays, rounding_step)
    schema = Schema(
        features=[features[i] for i in np.flatnonzero(mask)],
        candidate_feature_count=len(features),
        value_type=statistics.value_type,
        sexes=sorted(statistics.sexes),
        tissues=named_tissues,
        target=data_config.target,
        unit=data_config.target_unit,
        subject_count=histogram.subject_count,
        target_range=histogram.range,
        target_mean=float(f"{target_mean:.4g}"),
        target_sd=float(f"{target_sd:.4g}"),
        target_knots=_compute_knots(histogram),
        clip_threshold=CLIP_THRESHOLD if config.preset == "default" else None,
    )
    return FittedPreprocessing(schema, arrays)


def screen_features(
    correlations: np.ndarray, tissue_weights: np.ndarray, quantile: float
) -> np.ndarray:
    """Return the feature mask of the paper's screen. `correlations` is (n_tissues, n_features).

    A feature passes if its absolute weighted correlation with the target reaches the `quantile`,
    and half of the tissues reach that threshold with the same sign.
    """
    weighted = tissue_weights @ correlations
    threshold = np.quantile(np.abs(weighted), quantile)
    agreement = (correlations * np.sign(weighted) >= threshold).mean(0)
    mask = (np.abs(weighted) >= threshold) & (agreement >= 0.5)
    if not mask.any():
        raise TnflError("No feature passes the screen in half of the tissues. Lower --screen.")
    return mask


def _round_statistics(arrays: Arrays, step: float) -> Arrays:
    """Round the mean, SD and correlation to `step` * sqrt(n_subjects) of their standard errors.

    Training uses the rounded scaling, so the weights compensate for it.
    """

    def round_to(values: np.ndarray, resolution: np.ndarray | float) -> np.ndarray:
        return np.round(values / resolution) * resolution

    sd = np.exp(round_to(np.log(arrays["sd"]), step / 2**0.5))
    z = np.arctanh(arrays["trend"].clip(-MAX_TARGET_CORRELATION, MAX_TARGET_CORRELATION))
    rounded = {
        "mean": round_to(arrays["mean"], step * sd),
        "sd": sd,
        "trend": np.tanh(round_to(z, step)),
    }
    # Adding 0 turns -0.0 into 0.0, whose sign would reveal one more bit.
    return {name: values + 0.0 for name, values in rounded.items()}


def _rank_descending(values: np.ndarray) -> np.ndarray:
    return (-values).argsort(stable=True).argsort()


def _choose_scales(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Maximize the Box-Cox likelihood. The log-Jacobian is minus the mean of the logged values."""
    likelihood = -np.log(np.where(sd > 0, sd, np.nan))
    likelihood[1:] -= mean[1:] + MIN_LOG_GAIN
    return np.where(np.isfinite(likelihood), likelihood, -np.inf).argmax(0)


def _compute_knots(histogram: TargetHistogram) -> list[float]:
    """Return knots halfway between even steps and quantiles, resolved to 1% of the range."""
    low, high = histogram.range
    grid, levels = np.linspace(low, high, 101), np.linspace(0, 1, 15)
    quantiles = grid[np.searchsorted(histogram.estimate_density(grid).cumsum(), levels[1:-1])]
    return ((np.r_[low, quantiles, high] + np.linspace(low, high, len(levels))) / 2).tolist()


def _validate_metadata(statistics: FeatureStatistics, target: str) -> None:
    if not statistics.sums:
        raise TnflError("No center has the minimum number of training subjects in any one tissue.")
    mean, sd = statistics.target_histogram.mean_and_sd
    if sd <= 1e-6 * abs(mean):
        raise TnflError(f"Every subject has the same {target}, so there is nothing to learn.")
    if len(statistics.sexes) > 2 and any(sex.isdecimal() for sex in statistics.sexes):
        codes = format_names(sorted(statistics.sexes))
        raise TnflError(f"Sex is coded in several ways: {codes}. Use female and male.")


def _reject_target_copies(correlation: np.ndarray, features: list[str], config: DataConfig) -> None:
    indices = np.flatnonzero(np.abs(correlation) > MAX_TARGET_CORRELATION)
    if names := [features[i] for i in indices if not config.is_kept(features[i])]:
        raise TnflError(
            f"Column {format_names(names)} leaks {config.target}: the absolute "
            f"correlation exceeds {MAX_TARGET_CORRELATION}. Exclude it with --ignore, or accept "
            "it with --keep."
        )
