"""User errors that would lose a file or give a plausible wrong number."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import have_equal_weights, load_test_centers, run_tnfl
from tnfl_flower import TnflError, associate, check, compare, dann_train, explain, train
from tnfl_flower.analysis.association.api import combine_files


@pytest.fixture
def skewed(table):
    """One skewed marker carries most of the signal."""
    noise = np.random.default_rng(0).normal(0, 0.15, len(table))
    return table.iloc[:, :10].assign(marker=2000 * np.exp(table["age"] / 30 + noise))


def test_no_input_is_overwritten(table, result, run_cli):
    Path("run-private/centers").mkdir(parents=True)
    for name, rows in table.groupby("center"):
        rows.to_csv(f"run-private/centers/{name}.csv", index=False)
    result.save("saved")
    table.to_csv("features.csv", index=False)
    table.to_csv("centers.csv", index=False)
    Path("genes.csv").write_text("gene,length\nprotein_0000,900\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line in (
        "train run-private/centers --out run",
        "rehearse run-private/centers --out run",
        "predict saved features.csv --out saved/clock.safetensors",
        "predict saved run-private/centers --out run-private/centers/site-1.csv",
        "explain saved features.csv --out .",
        "explain saved features.csv --out saved",
        "sweep centers.csv --out .",
        "dann train features.csv --genes genes.csv --out .",
    ):
        exit_code, stderr = run_cli(f"{line} --overwrite")
        assert exit_code == 1 and "Change --out" in stderr, line
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("factor", [1000, 0.001, 0, np.nan])
def test_a_leading_feature_in_another_unit_or_without_values_is_rejected(skewed, factor):
    with pytest.raises(TnflError, match=r"'marker'.* too much"):
        train(skewed).clock.predict(skewed.assign(marker=skewed["marker"] * factor))


def test_a_minor_feature_without_values_is_named(table, result, caplog):
    assert np.isfinite(result.clock.predict(table.assign(protein_0001=np.nan))).all()
    assert "have no value" in caplog.text and "'protein_0001'" in caplog.text


def test_a_skewed_feature_in_another_unit_stops_training(skewed):
    skewed.loc[skewed["center"] == "site-2", "marker"] /= 1000
    assert "'marker' in another unit" in check(skewed).problems[0]
    with pytest.raises(TnflError, match="'marker' in another unit"):
        train(skewed)


def test_copies_under_another_id_stay_on_one_side_of_the_split(table, caplog):
    duplicated = pd.concat([table, table.assign(sample_id=table["sample_id"] + "b")])
    centers = load_test_centers(duplicated)
    assert sum(center.dataset.subject_count for center in centers) == 600
    metadata = pd.concat(center.dataset.metadata for center in centers)
    assert metadata.groupby(metadata["sample_id"].str[:9])["role"].nunique().max() == 1
    assert "1200 rows of the table repeat" in caplog.text


def test_predictions_keep_their_subjects_centers_and_unit_for_an_association(table, tmp_path):
    visits = table.assign(PID=table.index // 2, ill=table.index // 2 % 3 == 0)
    ages = train(table, unit="months").clock.predict_table(visits)
    sheet = visits[["sample_id", "ill"]]
    association = associate(ages, samples=sheet, outcome="ill", out=tmp_path / "months")
    subject_counts = visits.groupby("center")["PID"].nunique()
    assert {
        name: center.people for name, center in association.centers.items()
    } == subject_counts.to_dict()
    assert "for one month of" in association.summary()
    for unit, event in (("years", None), ("months", 1)):
        other = ages.assign(center=ages["center"] + "b", unit=unit)
        associate(
            other,
            samples=sheet.assign(ill=sheet["ill"] * 1),
            outcome="ill",
            event=event,
            out=tmp_path / f"b-{unit}",
        )
    assert len(combine_files([tmp_path / "months", tmp_path / "b-months"]).centers) == 6
    with pytest.raises(TnflError, match="units"):
        combine_files([tmp_path / "months", tmp_path / "b-years"])
    with pytest.raises(TnflError, match="already hold the acceleration"):
        associate(ages, samples=sheet, outcome="ill", covariates=["age_gap"])


def test_an_ignored_label_is_as_if_absent(table):
    assert have_equal_weights(train(table, ignore="Sex"), train(table.drop(columns="sex")))


def test_a_frame_of_objects_is_read_as_its_numbers(table, result):
    assert (result.clock.predict(table.astype(object)) == result.clock.predict(table)).all()


def test_options_that_would_change_nothing_are_rejected(table, result):
    for call, expected_message in (
        (lambda: train(table.assign(ward="a"), keep="ward"), "must hold numbers"),
        (lambda: train(table, keep="protein_0000", ignore="protein_0000"), "both"),
        (lambda: compare(table, methods="pooled", routes="random-graphs"), "no routes"),
        (lambda: compare(table, methods="default", paper="paper-geo"), "--paper needs"),
        (lambda: explain(result.clock, table, young=200), "Everyone is young"),
    ):
        with pytest.raises(TnflError, match=expected_message):
            call()


def test_the_tables_behind_figures_name_no_sample(table, tmp_path):
    dann_train(table, alpha=0, filter="without", overrides="epochs=1,steps=1", out=tmp_path)
    tables = [path.read_text() for path in tmp_path.glob("figures/*.csv")]
    assert len(tables) > 2 and not any("sim0" in text for text in tables)


def test_the_help_explains_the_arguments():
    assert "clock.safetensors file" in run_tnfl("predict", "--help").stdout
