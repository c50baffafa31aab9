"""A model of membership inference AUC, and the limits that keep it under `max_auc`.

An attack's `separation` is the difference between the mean scores of members and non-members, in
standard deviations. For Gaussian scores, AUC = Phi(separation / sqrt(2)). The constants are fitted
to measured attacks, so the results are estimates and not guarantees.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

MEAN_COST = 4.3
"""Separation caused by the replay's conditional mean, in units of that of one covariance factor."""
HANDOFF_MARGIN = 0.85
"""Fraction of the allowed separation that a hand-off uses. The rest allows for model error."""
MAX_FACTORS = 64
MIN_SUBJECTS_PER_FACTOR = 7
REFIT_SCALES = (0.7, 0.5, 0.35, 0.2)
"""Fractions of the allowed separation for the refits after a measurement over the limit."""
EPOCH_SCALE = 1.8
ROUNDING_SCALE = 7.0
"""Rounding step of the stored statistics, in standard errors, for a panel at its size limit."""


class Contribution(NamedTuple):
    """How many features and covariance factors a site may add to the Gaussian replay."""

    feature_count: int
    rank: int


def compute_separation(auc: float) -> float:
    """Return the separation that gives `auc`. It is infinite at 1."""
    return math.sqrt(2) * NormalDist().inv_cdf(auc) if auc < 1 else math.inf


def list_refit_limits(max_auc: float) -> list[float]:
    """Return `max_auc`, followed by the lower limits to train with if it is exceeded."""
    separation = compute_separation(max_auc) / math.sqrt(2)
    return [max_auc, *(NormalDist().cdf(scale * separation) for scale in REFIT_SCALES)]


def compute_feature_budget(subject_count: int, max_auc: float) -> float:
    """Return the largest panel size p for which sqrt(p / subject_count) meets `max_auc`.

    That is the separation of the likelihood-ratio attack on one exact statistic per feature.
    """
    return subject_count * compute_separation(max_auc) ** 2


def select_panel_size(
    correlation: np.ndarray, subject_count: int, max_auc: float
) -> tuple[int, float]:
    """Return the panel size, at least 1, and the rounding step of its statistics in SD units.

    `correlation` is each candidate feature's correlation with the target. A feature that is
    selected by chance reveals z^2 times as much as one that is fixed in advance, so the expected
    excess of such features counts against the budget. The step is 0 if `max_auc` is 1.
    """
    if max_auc == 1:
        return len(correlation), 0.0
    budget = compute_feature_budget(subject_count, max_auc)
    z = np.arctanh(np.sort(np.abs(correlation))[::-1].clip(max=0.999)) * math.sqrt(subject_count)
    sizes = np.arange(1, len(z) + 1)
    costs = sizes + (len(z) - sizes) * 2 * z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    index = int(np.flatnonzero(costs <= budget).max(initial=0))
    step = max(ROUNDING_SCALE * min(float(costs[index]) / budget, 1), 1) / math.sqrt(subject_count)
    return index + 1, min(step, 1.0)


def limit_contribution(
    feature_count: int, site_count: int, seen_count: int, max_auc: float
) -> Contribution:
    """Return what a site of `site_count` subjects may add to the Gaussian replay.

    `seen_count` includes the subjects of this site and of all earlier ones. The separation is
    sqrt(n_features) * (MEAN_COST + rank) / seen_count. The rank is reduced first.
    """
    budget = HANDOFF_MARGIN * compute_separation(max_auc) * seen_count
    max_rank = min(site_count // MIN_SUBJECTS_PER_FACTOR, MAX_FACTORS, feature_count)
    rank = min(budget / math.sqrt(feature_count) - MEAN_COST, max_rank)
    return Contribution(int(min((budget / MEAN_COST) ** 2, feature_count)), int(max(rank, 0)))


def compute_max_epochs(total_count: int, max_auc: float) -> float:
    """Return how often the residual network may pass over a site's subjects."""
    return EPOCH_SCALE * compute_separation(max_auc) ** 2 * math.sqrt(total_count)


def estimate_hop_auc(
    feature_count: int,
    site_count: int,
    seen_count: int,
    max_auc: float,
    *,
    uses_closed_form: bool,
    is_release: bool,
) -> float:
    """Return the expected AUC of one hop's output for a model of `feature_count` features."""
    if not uses_closed_form:
        # Sequential fine-tuning fits the latest site, and earlier subjects do not dilute that.
        separation = math.sqrt(feature_count / site_count)
    elif is_release:
        separation = math.sqrt(feature_count / seen_count)
    else:
        added = limit_contribution(feature_count, site_count, seen_count, max_auc)
        separation = math.sqrt(added.feature_count) * (MEAN_COST + added.rank) / seen_count
    return NormalDist().cdf(separation / math.sqrt(2))


def estimate_route_aucs(
    route: Sequence[str],
    subject_counts: Mapping[str, int],
    feature_count: int,
    max_auc: float,
    *,
    uses_closed_form: bool,
) -> list[float]:
    """Return the expected AUC of each hop from a plan's public quantities. The last is the release.

    `subject_counts` maps each site to its training subjects, and `feature_count` counts the
    features before selection.
    """
    if uses_closed_form:
        budget = compute_feature_budget(sum(subject_counts.values()), max_auc)
        feature_count = int(min(feature_count, max(budget, 1)))
    return [
        estimate_hop_auc(
            feature_count,
            subject_counts[site],
            sum(subject_counts[name] for name in set(route[: index + 1])),
            max_auc,
            uses_closed_form=uses_closed_form,
            is_release=index == len(route) - 1,
        )
        for index, site in enumerate(route)
    ]
