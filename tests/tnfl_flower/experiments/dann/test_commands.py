"""`tnfl dann`, end to end on simulated studies."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.simulated_studies import PLANTED_GENES, simulate_confounded_studies
from tests.support.dann_helpers import DEVICES, SHORT_SCHEDULE
from tnfl_dann.trainer import Trainer
from tnfl_flower import (
    Clock,
    TnflError,
    compare,
    dann_evaluate,
    dann_intervene,
    dann_train,
    explain,
)
from tnfl_flower.experiments.dann import checkpoints

QUICK_OPTIONS = {"overrides": "epochs=4,steps=8,burn_in=2", "inner_folds": 2}


def assert_no_sample_rows(directory):
    for path in directory.rglob("*.csv"):
        assert not {"sample_id", "predicted_age"} & set(pd.read_csv(path)), path


def test_interrupted_training_resumes_to_same_clock(table, tmp_path, monkeypatch):
    options = QUICK_OPTIONS | {"alpha": "0,1", "attributes": "center,Plate"}
    table = table.assign(plate=np.resize([1.5, 2.5, 3.5], len(table)))
    uninterrupted, out = dann_train(table, **options), tmp_path / "out"
    train_epoch, calls = Trainer.train_epoch, []

    def interrupt_seventh_epoch(trainer):
        calls.append(1)
        if len(calls) == 7:
            raise KeyboardInterrupt
        train_epoch(trainer)

    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(Trainer, "train_epoch", interrupt_seventh_epoch)
    with pytest.raises(KeyboardInterrupt):
        dann_train(table, out=out, **options)
    assert not out.exists() and len([*tmp_path.glob("out-private/checkpoints/*")]) == 2
    dann_train(table, out=out, **options)
    assert len(calls) == 3 * 4 + 1 and not [*tmp_path.rglob("checkpoints")]
    clock = Clock.load(out)
    assert clock.model.to_bytes() == uninterrupted.clock.model.to_bytes()
    assert "plate" not in clock.feature_names_in_
    intervals = clock.predict_table(table.drop(columns="sex"))
    assert 0.8 < table["age"].between(intervals["lower"], intervals["upper"]).mean() < 1
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["route"] == [] and metrics["mae"] < 0.6 * table["age"].std()
    assert_no_sample_rows(out)
    assert (tmp_path / "out-private" / "figures" / "predicted.svg").exists()


def test_explanation_ranks_planted_features_first(table):
    rng, features, planted = np.random.default_rng(0), table.columns[4:], table.columns[[9, 20]]
    table[features] = rng.normal(size=(len(table), len(features)))
    table[planted] += stats.zscore(table[["age"]].to_numpy())
    clock = dann_train(table, alpha=1, filter="without", **QUICK_OPTIONS).clock
    assert set(explain(clock, table, top=3).tables["features"]["feature"][:2]) == set(planted)


def test_studies_are_held_out_together(table, tmp_path, run_cli):
    table.assign(tissue=np.resize(["liver", "lung", "skin"], len(table))).to_csv(
        "data.csv", index=False
    )
    code, errors = run_cli(
        "dann evaluate data.csv --out out --held-out SITE-1,site-2 --together --alpha 1 "
        "--rivals mean --inner-folds 2 --set epochs=4,steps=8 --set burn_in=2"
    )
    assert code == 0, errors
    rows = pd.read_csv("out-private/predictions.csv").query("model == 'mean'")
    expected = table.query("center == 'site-3'")["age"].mean()
    assert rows["predicted_age"].to_numpy() == pytest.approx(expected)
    by_study = (rows["predicted_age"] - rows["age"]).abs().groupby(rows["study"]).mean()
    summary = pd.read_csv("out/summary.csv", index_col="model")
    assert summary["mae"]["mean"] == pytest.approx(by_study.mean(), rel=1e-5)
    assert (tmp_path / "out" / "figures" / "tissue-bias.svg").exists()
    assert_no_sample_rows(tmp_path / "out")


def test_held_out_rows_do_not_affect_training(table):
    def predict_other_rows(data):
        options = {"alpha": "0,1", "filter": "without", "overrides": SHORT_SCHEDULE}
        rows = dann_evaluate(data, held_out="site-3", rivals="ridge", **options).tables[
            "predictions"
        ]
        return rows.query("sample_id != 'sim000599'")["predicted_age"].to_numpy()

    changed = table.assign(age=table["age"].mask(table["center"] == "site-3", 1))
    changed.iloc[599, 4:] *= 50
    assert predict_other_rows(table) == pytest.approx(predict_other_rows(changed), abs=1e-4)


def test_study_below_minimum_size_is_not_scored(table):
    table.loc[:2, "center"] = "tiny"
    options = QUICK_OPTIONS | {"alpha": 0, "filter": "without", "rivals": "none"}
    assert set(dann_evaluate(table, **options).tables["scores"]["study"]) == {
        "site-1",
        "site-2",
        "site-3",
    }
    with pytest.raises(TnflError, match="needs 5 subjects to be held out: not 'tiny'"):
        dann_evaluate(table, held_out="tiny", **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_adversary_and_filter_remove_confounded_batch_effect(device):
    options = {"held_out": "study-6", "alpha": "0,1", "inner_folds": 3, "rivals": "ridge"}
    tables = dann_evaluate(simulate_confounded_studies(seed=1), device=device, **options).tables
    error = tables["summary"].set_index("model")["mae"]
    accuracy = tables["probes"].set_index("model")["accuracy"]
    for suffix in ("", ", filter"):
        assert error[f"alpha 1{suffix}"] < 0.85 * error[f"alpha 0{suffix}"]
        assert accuracy[f"alpha 1{suffix}"] < accuracy[f"alpha 0{suffix}"] - 0.03
    assert error["dann"] < 0.85 * error["ridge"]
    assert len(set(tables["genes"]["feature"][:15]) & set(PLANTED_GENES)) >= 10


def test_intervention_is_detected_in_affected_stratum_only(table, tmp_path):
    young = table.nsmallest(40, "age").assign(age=20, arm="vehicle")
    old = table.nlargest(124, "age").assign(age=80, arm=["Drug", "vehicle"] * 60 + ["rare"] * 4)
    study = pd.concat([young, old]).assign(center="trial")
    is_affected = (study["arm"] == "Drug") & (study["sex"] == "male")
    young_values = table.nsmallest(is_affected.sum(), "age").iloc[:, 4:].to_numpy()
    study.loc[is_affected, table.columns[4:]] = young_values
    data, out = pd.concat([table.drop(study.index), study]), tmp_path / "out"
    options = QUICK_OPTIONS | {"alpha": 0, "filter": "without", "rivals": "ridge", "group": "arm"}

    findings = dann_intervene(data, study="trial", control="Vehicle", out=out, **options)

    tests = (
        pd.read_csv(out / "tests.csv").query("model == 'dann'").set_index(["comparison", "stratum"])
    )
    assert (tests["q"] < 0.01).to_dict() == {
        ("age", "male"): True,
        ("age", "female"): True,
        ("treatment", "male"): True,
        ("treatment", "female"): False,
    }
    rows = findings.tables["predictions"].query(
        "model == 'dann' and age == 80 and stratum == 'female' and group != 'rare'"
    )
    groups = (values for _, values in rows.groupby("group")["predicted_age"])
    expected = stats.ttest_ind(*groups, equal_var=False).pvalue
    assert tests["p"]["treatment", "female"] == pytest.approx(expected, rel=1e-5)
    for name in ("tests.csv", "report.html"):
        assert "rare at 80" in (tmp_path / "out-private" / name).read_text()
    assert not [path for path in out.rglob("*.*") if "rare at 80" in path.read_text()]
    assert_no_sample_rows(out)
    with pytest.raises(TnflError, match="holds 'Drug', 'rare', 'vehicle'"):
        dann_intervene(data, study="trial", control="placebo", **options)


def test_comparison_includes_dann(table, monkeypatch):
    monkeypatch.setattr("tnfl_flower.experiments.dann.config.ALPHAS", {"default": (0,)})
    findings = compare(table, methods="dann,local", new_site="none", workers=1)
    assert findings.summary_table["method"].tolist() == ["dann", "local", "local"]
    assert findings.clock.model.provenance["attributes"] == ["center"]
    assert findings.summary_table["mae"][0] < 1.3 * findings.summary_table["mae"][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": "batch"}, "no column 'batch'"),
        ({"alpha": -1}, "alpha"),
        ({"alphas": 1}, "has no option 'alphas'"),
        ({"overrides": "dropout=1"}, "dropout is a fraction"),
        ({"overrides": "epochs=1.5"}, "epochs must be an integer"),
        ({"overrides": "filter_budget=9", "filter": "without"}, "does not use"),
        ({"held_out": "site-9"}, "no study 'site-9'"),
        ({"together": True}, "left to train on"),
    ],
)
def test_invalid_options_are_rejected(table, options, message):
    with pytest.raises(TnflError, match=message):
        dann_evaluate(table, **options)
