"""Membership inference on score arrays, against worked examples."""

import numpy as np

from tnfl_clients.privacy.membership_inference import average_by_subject, run_membership_inference
from tnfl_clients.privacy.policy import DisclosurePolicy

NON_MEMBERS = np.arange(5.0)
SCORES = {"clock": (NON_MEMBERS, NON_MEMBERS), "memory": (np.array([2.5, 9]), NON_MEMBERS)}


def test_strongest_attack_is_reported():
    result = run_membership_inference(SCORES, DisclosurePolicy())
    assert (result.attack, result.auc) == ("memory", (3 + 5) / 10)


def test_result_is_suppressed_below_min_cell_size():
    assert run_membership_inference(SCORES, DisclosurePolicy(6)) is None


def test_scores_are_averaged_over_rows_of_each_present_subject():
    assert average_by_subject(np.array([1.0, 7, 3]), np.array([0, 4, 0])).tolist() == [2, 7]
