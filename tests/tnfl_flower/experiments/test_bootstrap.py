"""Bootstrap intervals against SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tnfl_flower.experiments import bootstrap


@given(st.lists(st.integers(0, 3), min_size=6, max_size=30))
def test_weighted_metrics_equal_those_of_repeated_rows(counts):
    counts = np.array([1, 1, *counts])
    age, noise = np.random.default_rng(0).normal(50, 9, (2, len(counts)))
    actual = bootstrap.compute_weighted_metrics(counts[None].astype(float), age, age / 2 + noise)[0]
    age, predicted = age.repeat(counts), (age / 2 + noise).repeat(counts)
    error, line = predicted - age, stats.linregress(age, predicted)
    expected = [abs(error).mean(), np.median(abs(error)), (error**2).mean() ** 0.5, line.rvalue]
    assert actual == pytest.approx([*expected, error.mean(), line.slope])


def test_bootstrap_resamples_subjects_not_rows():
    age, error = np.random.default_rng(0).normal([[50], [0]], [[9], [3]], (2, 200))
    rows = pd.DataFrame({"age": age, "center": "A"}).rename_axis("subject_id").reset_index()
    visits = np.arange(200).repeat(4)
    values = bootstrap.bootstrap_metrics(rows.iloc[visits], {"": [(age + error)[visits]]}, 0)
    actual = bootstrap.summarize_resamples(values["A", ""])
    expected = stats.bootstrap(
        [abs(error)], np.mean, method="percentile", rng=0
    ).confidence_interval
    assert (actual["mae_lower"], actual["mae_upper"]) == pytest.approx(expected, abs=0.03)
