"""Data that would make the test error optimistic."""

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import load_centers
from tnfl_flower import TnflError, simulate


@pytest.mark.parametrize(
    "transform", [lambda a: 2010 - a.round(), lambda a: a**2, lambda a: a // 25, np.log]
)
def test_a_proxy_of_age_is_rejected_under_any_name(table, transform):
    table["v17"] = transform(table["age"]) + 0.5
    with pytest.raises(TnflError, match="'v17' seems to be derived from age"):
        load_test_centers(table)
    assert "v17" in load_centers(table, DataConfig(keep="v17"), 0)[0].dataset.features


def test_a_strong_marker_is_no_proxy(table):
    noise = np.random.default_rng(0).normal(0, 0.4 * table["age"].std(), len(table))
    table["ELOVL2"] = table["age"] + noise
    assert table["ELOVL2"].corr(table["age"]) > 0.92 and load_test_centers(table)


@pytest.fixture
def visits():
    """Three noisy samples of each subject, with the subject's number as the index."""
    rng, table = np.random.default_rng(0), simulate(2, 80, 40)
    table = table.loc[table.index.repeat(3)]
    table.iloc[:, 4:] += (rng.normal(0, 0.3, (240, 40)) * table.iloc[:, 4:].std().array).astype(
        "float32"
    )
    return table.assign(sample_id=[f"s{i}" for i in range(240)], age=table["age"] + rng.random(240))


@pytest.mark.parametrize(("header", "prefix"), [("PTID", "p"), ("mouse_id", 0), ("RID", 0)])
def test_an_undeclared_subject_column_is_rejected(visits, header, prefix):
    visits[header] = prefix + (visits.index.astype(str) if prefix else visits.index)
    with pytest.raises(TnflError, match=f"--label subject_id={header}"):
        load_test_centers(visits)
    centers = load_centers(visits, DataConfig(labels={"subject_id": header}), 0)
    assert sum(center.dataset.subject_count for center in centers) == 80
    assert load_centers(visits, DataConfig(keep=header), 0)


def test_repeated_subjects_are_detected_without_a_column(visits):
    with pytest.raises(TnflError, match="Add a subject_id column") as exception_info:
        load_test_centers(visits)
    assert "'s" not in exception_info.value.public_message
    assert load_centers(visits, DataConfig(keep="sample_id"), 0)


def test_a_batch_column_is_no_subject_column(table):
    table = table.sort_values("center", ignore_index=True)
    table.iloc[:, 4:] += (
        np.random.default_rng(0).normal(0, 2, (75, 24)).astype("float32")[table.index // 8]
    )
    assert load_test_centers(table.assign(chip="c" + (table.index // 8).astype(str)))


@pytest.fixture
def age_bands(table):
    return table.assign(center=pd.qcut(table["age"], 3, labels=list("ABC")).astype(str))


def test_a_tissue_that_is_confounded_with_the_center_is_rejected(age_bands):
    age_bands["tissue"] = age_bands["center"].map({"A": "blood", "B": "WB", "C": "blood"})
    age_bands.loc[age_bands["center"] == "C", "tissue"] = "whole blood"
    with pytest.raises(TnflError, match="cannot be told apart from the centers"):
        load_test_centers(age_bands)
    for option in ("keep", "ignore"):
        assert load_centers(age_bands, DataConfig(**{option: "tissue"}), 0)


def test_standardization_within_centers_is_rejected(age_bands):
    features = age_bands.columns[4:]
    age_bands[features] = (age_bands[features] - age_bands[features].mean()) / age_bands[
        features
    ].std()
    assert load_test_centers(age_bands)
    age_bands[features] -= age_bands.groupby("center")[features].transform("mean")
    with pytest.raises(TnflError, match="standardized within the center"):
        load_test_centers(age_bands)
    assert load_centers(age_bands, DataConfig(keep="center"), 0)


def test_binary_and_follow_up_targets_are_rejected(table):
    table = table.assign(died=table.index % 2, followup_months=table.index % 97 + 0.5)
    for target, expected_message in (("died", "is binary"), ("followup_months", "censored")):
        with pytest.raises(TnflError, match=expected_message):
            load_centers(table, DataConfig(target=target), 0)
    assert load_centers(table, DataConfig(target="followup_months", keep="followup_months"), 0)
