"""The loading pipeline: feature selection, column roles and digests."""

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import PROJECT_DIRECTORY, load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import load_centers
from tnfl_flower import check, train


def test_ids_outcomes_and_other_ages_are_no_features_unless_kept(table, caplog):
    extra = {"birth_year": 2020 - table["age"], "DNAmAge": table["age"] + 0.5, "plate": 3.5}
    extra |= {"diabetes": np.arange(len(table)) % 2, "nr": 7000 + np.arange(len(table))}
    assert load_test_centers(table.assign(**extra))[0].dataset.features == list(table.columns[4:])
    assert all(repr(name) in caplog.text for name in extra)
    features = train(table.assign(**extra), keep=["diabetes"]).clock.feature_names_in_
    assert set(features) & set(extra) == {"diabetes"}


def test_check_lists_every_problem_at_once(table, tmp_path):
    table = table.astype(object)
    table.loc[0, "age"], table.loc[1, "age"], table.loc[2, "protein_0002"] = "90+", -9, "broken"
    table.loc[[3, 4], ["sample_id", "center"]] = "twin", "site-1"
    table.drop(columns="center").to_csv(tmp_path / "oslo.csv", index=False)
    checked = check(tmp_path / "oslo.csv")
    assert len(checked.problems) == 4
    for problem, example in zip(checked.problems, ["90+", "-9", "twin", "broken"], strict=True):
        assert "oslo.csv" in problem and example in problem


def test_check_describes_a_clean_table(table):
    checked = check(table)
    assert not checked.problems and len(checked.center_summaries) == 3
    assert "24 features" in checked.center_summaries[0]


def test_dosages_and_ordinal_scores_are_features(table):
    rng = np.random.default_rng(0)
    columns = {"APOE4": rng.integers(3, size=600), "frailty": rng.integers(5, size=600)}
    columns["pack_years"] = rng.exponential(9, 600)
    assert set(columns) < set(load_test_centers(table.assign(**columns))[0].dataset.features)


def test_every_column_has_one_role(table, tmp_path):
    table = table.assign(
        ward="a", plate=3.5, smoker=table.index % 2, constant=1.5, bmi=table.index / 7
    )
    table.to_csv(tmp_path / "table.csv", index=False)
    result = check(tmp_path / "table.csv", ignore=["bmi"], out=tmp_path / "out")
    roles = pd.read_csv(tmp_path / "out" / "columns.csv").set_index("column")
    assert sorted(roles.index) == sorted(table.columns) and roles["role"]["age"] == "target"
    unused = roles[roles["role"] == "unused"]
    assert set(unused.index) == {"ward", "plate", "smoker", "constant", "bmi"}
    assert unused["reason"].nunique() == 5
    assert "'ward'" in result.summary() and "--separator comma" in result.summary()


def test_column_roles_name_no_sample(table):
    matrix = table.set_index("sample_id").iloc[:, 3:].T.rename_axis("protein").reset_index()
    matrix[table["sample_id"][0] + " comment"] = "text"
    roles = load_centers(matrix, DataConfig(), 0, table.iloc[:, :4])[0].column_roles
    assert (roles["role"] == "feature").sum() == 24 and "sim0" not in roles.to_csv()


def test_the_digest_equals_that_of_format_1():
    centers = load_test_centers(PROJECT_DIRECTORY / "tests/fixtures/format-1/data.csv")
    assert [center.dataset.compute_digest() for center in centers] == [
        "6f17ecda7b2320a4d8ac56aeb821c48e88294a6eb7ea8946de2420764c735661",
        "49dbc9ab2832cdaa6846170b4a8e80c854467d484b14f2cae494e4f92481be4e",
    ]


@pytest.mark.slow
def test_no_real_table_is_rejected(shared_data):
    for path in shared_data.glob("human/*/data*.parquet"):
        assert check(path).problems == [], path
    for path in shared_data.glob("rna/*/counts.parquet"):
        assert check(path, samples=path.with_name("samples.csv")).problems == [], path
