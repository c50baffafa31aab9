from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.clinical_markers import simulate_markers
from tnfl_flower import TnflError, train


@pytest.fixture(scope="module")
def clock():
    return train(simulate_markers(600, 0)).clock


@pytest.fixture
def cohort():
    return simulate_markers(60, 1)


@pytest.mark.parametrize(
    ("marker", "convert", "row_count"),
    [
        ("hba1c", lambda percent: 10.93 * percent - 23.5, 1),
        ("hba1c", lambda percent: 10.93 * percent - 23.5, 30),
        ("creatinine", lambda value: 88.4 * value, 1),
        ("marker_3", lambda value: value / 1000, 1),
        ("urea", lambda value: value / 2.8, 9),
        ("urea", lambda value: value / 2.8, 30),
    ],
)
def test_marker_in_another_unit_is_treated_as_missing(clock, marker, convert, row_count):
    clean = simulate_markers(row_count, 2, ["C"])
    actual = clock.predict_table(clean.assign(**{marker: convert(clean[marker])}))
    pd.testing.assert_frame_equal(actual, clock.predict_table(clean.drop(columns=marker)))
    usual = clock.predict_table(clean)
    assert (actual["upper"] - actual["lower"]).mean() > (usual["upper"] - usual["lower"]).mean()


def test_unit_is_decided_for_each_center(clock, cohort):
    converted = cohort.assign(urea=cohort["urea"].mask(cohort["center"] == "B", cohort.urea / 2.8))
    expected = cohort.assign(urea=cohort["urea"].mask(cohort["center"] == "B"))
    pd.testing.assert_frame_equal(clock.predict_table(converted), clock.predict_table(expected))


def test_center_on_another_scale_gets_no_prediction(clock, cohort):
    is_scaled, converted = (cohort["center"] == "B").to_numpy(), cohort.copy()
    converted.loc[is_scaled, clock.feature_names_in_] *= 100
    expected = np.where(is_scaled, np.nan, clock.predict(cohort))
    np.testing.assert_allclose(clock.predict(converted), expected)
    with pytest.raises(TnflError, match="another scale"):
        clock.predict(converted[is_scaled])


def test_sample_that_loses_too_much_gets_no_prediction(clock, cohort):
    expected = np.r_[np.nan, clock.predict(cohort)[1:]]
    features = clock.feature_names_in_
    effects = [clock.predict(cohort.assign(**{name: cohort[name] * 1.1})) for name in features]
    spreads = np.log(cohort[features]).std().to_numpy()
    ranked = features[np.argsort(-np.nanmean(effects - expected, 1) * spreads)]
    cohort.loc[0, ranked[:3]] *= 1000
    cohort.loc[0, ranked[3:6]] = np.nan
    np.testing.assert_allclose(clock.predict(cohort), expected)


def test_keep_overrules_the_check(clock, cohort):
    table = clock.predict_table(cohort.assign(urea=cohort["urea"] / 2.8), keep=["Urea"])
    assert (table["features_present"] == 1).all()
    assert (table["predicted_age"] - clock.predict(cohort)).mean() < -1


def test_clean_and_diseased_cohorts_keep_all_values(clock):
    clean = simulate_markers(2000, 3)
    diseased = clean.assign(urea=clean["urea"] * 2.8, creatinine=clean["creatinine"] * 2.5)
    for table in clean, diseased:
        assert (clock.predict_table(table)["features_present"] == 1).mean() >= 0.995


def test_command_lists_issues_and_identifies_the_clock(clock, cohort, run_cli):
    clock.save("clock.safetensors")
    cohort.loc[3, "creatinine"] = 80
    cohort = cohort.rename(columns={"sample_id": "Participant ID", "marker_0": "other_name"})
    cohort.to_csv("new.csv", index=False, sep="|")
    code, stderr = run_cli("predict clock.safetensors new.csv --out ages.csv --separator pipe")
    assert code == 0 and "'marker_0'" in stderr and "'other_name'" in stderr
    assert pd.read_csv("ages.issues.log").astype(object).fillna("").to_numpy().tolist() == [
        ["new.csv", "", "marker_0", "", "absent"],
        ["new.csv", "S3", "creatinine", 80, "implausible"],
    ]
    table = pd.read_csv("ages.csv")
    assert table["sample_id"].equals(cohort["Participant ID"])
    assert table.iloc[0, -3:].tolist() == ["years", "age", clock.model.fingerprint]


def test_refusal_lists_all_absent_features(clock, cohort, run_cli):
    clock.save("clock.safetensors")
    cohort.iloc[:, :6].to_csv("new.csv", index=False)
    assert run_cli("predict clock.safetensors new.csv --out ages.csv")[0] == 1
    assert pd.read_csv("ages.issues.log")["feature"].tolist() == list(cohort.columns[6:])
    assert not Path("ages.csv").exists()
