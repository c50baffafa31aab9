"""Membership inference: how well attack scores separate training subjects from held-out ones."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from tnfl_clients.privacy.grouping import compute_subject_weights
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MembershipInferenceResult

type Attack = Literal["memory", "clock"]

STOP_STANDARD_ERRORS = 3.0
"""An attack whose true AUC equals the limit exceeds it by this much about once in 700 hops."""
MAX_STOP_MARGIN = 0.2
"""A measurement that needs a wider margin to stop a message is too imprecise to approve it."""


def run_membership_inference(
    scores: Mapping[Attack, tuple[np.ndarray, np.ndarray]], policy: DisclosurePolicy
) -> MembershipInferenceResult | None:
    """Return the result of the strongest attack, or None if there are too few non-members.

    `scores` maps each attack to the scores of members and of non-members, one for each subject.
    A higher score indicates membership.
    """
    results = []
    for attack, (members, non_members) in scores.items():
        if len(non_members) < policy.min_cell_size:
            return None
        auc = compute_auc(members, non_members)
        lower, upper = compute_auc_interval(auc, len(members), len(non_members))
        results.append(
            MembershipInferenceResult(
                auc=auc, lower=lower, upper=upper, attack=attack, validation_people=len(non_members)
            )
        )
    return max(results, key=lambda result: result.auc)


def requires_refit(
    measured: MembershipInferenceResult | None, member_count: int, policy: DisclosurePolicy
) -> bool:
    """Return whether `measured` exceeds `policy.max_auc`: by a standard error, if imprecise."""
    if not measured:
        return False
    error = _compute_standard_error(policy.max_auc, member_count, measured.validation_people)
    is_precise = STOP_STANDARD_ERRORS * error <= MAX_STOP_MARGIN
    return measured.auc > policy.max_auc + (0 if is_precise else error)


def exceeds_auc_limit(
    measured: MembershipInferenceResult | None, member_count: int, policy: DisclosurePolicy
) -> bool:
    """Return whether `measured` exceeds `policy.max_auc` by `STOP_STANDARD_ERRORS`."""
    margin = _compute_stop_margin(measured, member_count, policy)
    return measured is not None and measured.auc > policy.max_auc + margin


def enforce_auc_limit(
    expected_auc: float,
    measured: MembershipInferenceResult | None,
    member_count: int,
    policy: DisclosurePolicy,
) -> None:
    """Raise `TnflError` if the output of a hop exceeds `policy.max_auc`.

    The measurement must exceed the limit significantly. Where it is missing or imprecise,
    `expected_auc`, which has no sampling noise, must also meet the limit.
    """
    limit, margin = policy.max_auc, _compute_stop_margin(measured, member_count, policy)
    advice = "Use the default method, add subjects, or raise --max-auc in the plan and at the site."
    if measured and exceeds_auc_limit(measured, member_count, policy):
        raise TnflError(
            f"The model was not sent: its measured membership AUC of {measured.auc:.2f} "
            f"exceeds max_auc={limit:g}. {advice}"
        )
    if margin > MAX_STOP_MARGIN and expected_auc > limit:
        raise TnflError(
            f"The model was not sent: its expected membership AUC of {expected_auc:.2f} exceeds "
            f"max_auc={limit:g}, and too few subjects are held out to measure it. {advice}"
        )


def average_by_subject(row_scores: np.ndarray, subject_index: np.ndarray) -> np.ndarray:
    """Return the mean score of each subject that occurs in `subject_index`."""
    dense_index = np.unique(subject_index, return_inverse=True)[1]
    return np.bincount(dense_index, row_scores * compute_subject_weights(dense_index))


def compute_auc(members: np.ndarray, non_members: np.ndarray) -> float:
    """Return the probability that a member outscores a non-member. A tie counts half."""
    ordered = np.sort(non_members)
    ranks = np.searchsorted(ordered, members, "left") + np.searchsorted(ordered, members, "right")
    return float(ranks.mean() / 2 / len(ordered))


def compute_auc_interval(
    auc: float, member_count: int, non_member_count: int
) -> tuple[float, float]:
    """Return the 95% confidence interval of `auc`."""
    # Shrunk away from 0 and 1, where the variance would vanish at any sample size.
    shrunk = (auc * non_member_count + 1) / (non_member_count + 2)
    margin = 1.96 * _compute_standard_error(shrunk, member_count, non_member_count)
    return max(auc - margin, 0), min(auc + margin, 1)


def _compute_stop_margin(
    measured: MembershipInferenceResult | None, member_count: int, policy: DisclosurePolicy
) -> float:
    if not measured:
        return math.inf
    error = _compute_standard_error(policy.max_auc, member_count, measured.validation_people)
    return STOP_STANDARD_ERRORS * error


def _compute_standard_error(auc: float, member_count: int, non_member_count: int) -> float:
    """Return Hanley and McNeil's standard error of an estimate whose true value is `auc`."""
    variance = (
        auc * (1 - auc)
        + (member_count - 1) * (auc / (2 - auc) - auc**2)
        + (non_member_count - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    ) / (member_count * non_member_count)
    return math.sqrt(variance)
