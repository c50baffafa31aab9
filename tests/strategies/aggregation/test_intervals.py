import numpy as np
import pytest
from scipy import stats

from tnfl_strategies.aggregation.intervals import build_interval_table, compute_conformal_quantile
from tnfl_strategies.protocol.messages import (
    NonconformityBin,
    NonconformityHistogram,
    ResidualModel,
)

SCORES = np.abs(np.random.default_rng(0).normal(size=(4, 500)))
MODEL = ResidualModel(targets=[0, 100], means=[25, 75], sds=[2, 2])


def build_histogram(scores):
    indices = np.minimum(scores // 0.1, 21)
    groups = {index: scores[indices == index] for index in np.unique(indices)}
    bins = [
        NonconformityBin(start=index / 10, row_count=len(group), mean=group.mean())
        for index, group in groups.items()
    ]
    return NonconformityHistogram(subject_count=len(scores), bins=bins)


def test_quantile_from_bins_equals_the_order_statistic_of_the_pooled_scores():
    expected = np.sort(SCORES, axis=None)[int(np.ceil(0.9 * 2001)) - 1]
    actual = compute_conformal_quantile([build_histogram(scores) for scores in SCORES])
    assert actual == pytest.approx(expected, abs=0.03)


def test_interval_inverts_the_regression_to_the_mean():
    table = build_interval_table(MODEL, map(build_histogram, SCORES))
    # With slope 0.5, a prediction of 60 implies a target of 70 with standard deviation 2 / 0.5.
    lower = 60 - np.interp(60, table.predicted, table.below)
    upper = 60 + np.interp(60, table.predicted, table.above)
    assert upper == pytest.approx(stats.norm.ppf(0.95, 70, 4), abs=0.3)
    assert lower == 60, "The interval is extended to contain the prediction."
    assert table.calibration_subject_count == 2000


def test_empty_histograms_give_no_intervals():
    assert build_interval_table(MODEL, [NonconformityHistogram()]) is None
