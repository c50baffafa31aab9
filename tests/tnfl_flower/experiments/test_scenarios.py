"""Partitions of subjects into centers."""

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.splits import concatenate_centers, split_by_center
from tnfl_flower import simulate
from tnfl_flower.experiments.scenarios import build_scenario


@pytest.fixture(scope="module")
def dataset():
    table = simulate(centers=8, people=4000, features=100).assign(subject_id=np.arange(4000) // 2)
    return concatenate_centers(load_test_centers(table))


def test_perturbation_matches_equation_33(dataset):
    change = build_scenario("perturbed", dataset, DataConfig(), 0).values - dataset.values
    by_center = pd.DataFrame(change / dataset.values.std(0)).groupby(dataset.metadata["center"])
    assert by_center.mean().stack().std() == pytest.approx(0.35, abs=0.02)
    assert by_center.std().stack().mean() == pytest.approx(0.12, abs=0.003)


@pytest.mark.parametrize("scenario", ["skewed", "age-bands"])
def test_repartitioning_preserves_rows_and_splits(dataset, scenario):
    table = build_scenario(scenario, dataset, DataConfig(), 0)
    assert table.metadata.groupby("subject_id")["center"].nunique().max() == 1
    restored = table[np.argsort(table.metadata.index)]
    np.testing.assert_array_equal(restored.values, dataset.values)
    assert restored.metadata["role"].replace(2, 1).equals(dataset.metadata["role"].replace(2, 1))
    assert (
        min(
            center.get_split("train").subject_count
            for center in split_by_center(table, DataConfig())
        )
        >= 15
    )


def test_skewed_sizes_reach_the_papers_smallest_fraction(dataset):
    sizes = (
        build_scenario("skewed", dataset, DataConfig(), 0)
        .metadata["center"]
        .value_counts(normalize=True)
    )
    assert len(sizes) == 10 and sizes.min() == pytest.approx(300 / 21_600, abs=0.002)


def test_age_bands_are_five_years_wide(dataset):
    labels = build_scenario("age-bands", dataset, DataConfig(), 0).metadata
    subjects = labels.groupby("subject_id").agg(age=("age", "mean"), band=("center", "first"))
    low, high = subjects["band"].str.split(" to ", expand=True).astype(float).to_numpy().T
    assert ((low <= subjects["age"]) & (subjects["age"] < high)).all() and np.median(
        high - low
    ) == 5
