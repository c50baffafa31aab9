"""Statistics computed from the sites' sums, against scikit-learn and SciPy on the rows."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from tests.support.helpers import add_split_column
from tnfl_clients.privacy.grouping import group_by_target
from tnfl_clients.privacy.membership_inference import compute_auc, compute_auc_interval
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower import simulate, train

SCORES = st.lists(st.integers(0, 9), min_size=1, max_size=30).map(np.array)


def test_metrics_from_binned_sums_equal_those_of_the_rows(table):
    table = add_split_column(table)
    result, test = train(table), table.query("split == 'test'").reset_index()
    predictions = result.clock.predict_table(test)
    age, predicted = test["age"], predictions["predicted_age"]
    line = stats.linregress(age, predicted)
    expected = {
        "mae": metrics.mean_absolute_error(age, predicted),
        "rmse": metrics.root_mean_squared_error(age, predicted),
        "bias": (predicted - age).mean(),
        "r": line.rvalue,
        "slope": line.slope,
        "coverage": age.between(predictions["lower"], predictions["upper"]).mean(),
        "people": 120,
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    residuals = predicted - line.intercept - line.slope * age
    np.testing.assert_allclose(predictions["age_acceleration"], residuals, atol=1e-9)


@given(SCORES, SCORES)
def test_auc_equals_scikit_learn(members, nonmembers):
    labels = [1] * len(members) + [0] * len(nonmembers)
    expected = metrics.roc_auc_score(labels, [*members, *nonmembers])
    assert compute_auc(members, nonmembers) == pytest.approx(expected)


def test_auc_interval_has_nominal_coverage():
    rng, true_auc = np.random.default_rng(0), stats.norm.cdf(0.5 / 2**0.5)
    aucs = [compute_auc(rng.normal(0.5, 1, 100), rng.normal(0, 1, 15)) for _ in range(500)]
    intervals = [compute_auc_interval(auc, 100, 15) for auc in aucs]
    assert 0.91 < np.mean([lower < true_auc < upper for lower, upper in intervals]) < 0.99


def test_membership_auc_is_higher_for_few_subjects_with_many_features():
    def measure_first_hop_auc(subject_count, feature_count):
        return train(simulate(2, subject_count, feature_count), max_auc=1).hops[0].audit.auc

    assert measure_first_hop_auc(300, 2000) > 0.8 and measure_first_hop_auc(4000, 10) < 0.57


def test_intervals_cover_every_age_and_widen_with_the_error():
    rng = np.random.default_rng(0)
    table = add_split_column(simulate(centers=3, people=12_000, features=2))
    age = table["age"] = rng.uniform(10, 90, len(table))
    signal = age + rng.normal(0, age / 12)
    table["protein_0000"], table["protein_0001"] = signal + rng.normal(size=(2, len(table)))
    test = table.query("split == 'test'").reset_index()
    predictions = train(table).clock.predict_table(test)
    tertile = (test["age"] - 10) // (80 / 3)
    is_covered = test["age"].between(predictions["lower"], predictions["upper"])
    widths = (predictions["upper"] - predictions["lower"]).groupby(tertile).mean()
    assert 0.88 < is_covered.mean() < 0.93 and is_covered.groupby(tertile).mean().min() > 0.85
    assert widths[2] > 2 * widths[0]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=120), st.integers(1, 12))
def test_target_groups_partition_subjects_into_at_least_five(subject_ids, max_count):
    subject_index = np.unique(subject_ids, return_inverse=True)[1]
    target = np.random.default_rng(0).random(len(subject_index))
    groups = group_by_target(target, subject_index, max_count, DisclosurePolicy())
    counts = [len(set(subject_index[row_indices])) for row_indices in groups]
    assert all(count >= 5 for count in counts) and len(groups) <= max_count
    assert sum(counts) == (subject_index.max() + 1 if subject_index.max() >= 4 else 0)


def test_age_tertiles_are_ordered_and_include_each_subject_once(result):
    tertiles, frame = result.metrics["by_age"], pd.concat(result.acceleration.values())
    assert len(tertiles) == 3 and sum(tertile["people"] for tertile in tertiles) == len(frame)
    assert all(a["oldest_group"] <= b["youngest_group"] for a, b in pairwise(tertiles))
    error_sum = sum(tertile["mae"] * tertile["rows"] for tertile in tertiles)
    assert error_sum == pytest.approx(frame["age_gap"].abs().sum())
    assert max(abs(tertile["people"] - len(frame) / 3) for tertile in tertiles) <= 5
