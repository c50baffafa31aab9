"""The `tnfl` command."""

import json
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.support.helpers import PROJECT_DIRECTORY, run_tnfl
from tnfl_clients.data.config import DataConfig
from tnfl_clients.learners.learner import Learner
from tnfl_flower import train
from tnfl_flower.options import FlowerRunPaths, RouteConfig, RunOptions
from tnfl_strategies.protocol.configs import HardwareConfig, TrainingConfig


def test_demo_and_predict_on_its_files(tmp_path):
    demo = run_tnfl("demo", cwd=tmp_path)
    directory = tmp_path / "runs" / "demo-1"
    assert demo.returncode == 0 and "site-4 holds the model" in demo.stderr
    metrics = json.loads((directory / "metrics.json").read_text())
    assert metrics["mae"] < 3 and metrics["route"].count("site-3") == 2
    assert (directory / "report.html").read_text().count("<img") == 5

    run_tnfl(
        "predict",
        "clock.safetensors",
        "simulated.csv",
        "--out",
        "ages.csv",
        cwd=directory,
        check=True,
    )
    ages = pd.read_csv(directory / "ages.csv")
    columns = "sample_id,predicted_age,lower,upper,features_present,age_gap,age_acceleration"
    assert ",".join(ages) == f"{columns},center,unit,target,clock"
    assert len(ages) == 2400 and ages["age_gap"].abs().mean() < 3


def test_cli_and_python_train_the_same_clock(table, tmp_path, run_cli):
    table.to_parquet("data.parquet")
    assert run_cli("train data.parquet --out out --seed 3 --threads 1")[0] == 0
    expected = train(table, seed=3, threads=1).clock.model.to_bytes()
    assert Path("out/clock.safetensors").read_bytes() == expected


@pytest.mark.parametrize(
    ("transform", "options", "expected_message"),
    [
        (None, "--trust split.csv", "No walk over the trust graph covers every center: 'site-3'"),
        (None, "--trust unknown.csv", "unknown center: 'site-9'"),
        (None, "--route site-1,site-2,oslo", "unknown center: 'oslo'"),
        (lambda t: t.drop(columns="age"), "", "no 'age' column"),
        (
            lambda t: t.assign(center=["tiny"] * 3 + [*t["center"][3:]]),
            "",
            "Too few rows at 'tiny'",
        ),
        (lambda t: t.assign(age=["90+", *t["age"][1:]]), "", "must hold plain numbers"),
        (lambda t: t.assign(age=[-9, *t["age"][1:]]), "", "cannot be years"),
        (lambda t: t.assign(sample_id="same"), "", "sample ids occur twice"),
        (None, "--preset paper-ukb --set learning_rate=1e30", "diverged"),
        (None, "--set learning_rate=1e30", "diverged"),
        (None, "--set cvae_epochs=3", "do not use 'cvae_epochs'"),
        (None, "--method fedavg --backbone xgboost", "trees"),
        (None, "--seed -1", "seed -1"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(
    table, run_cli, transform, options, expected_message
):
    (transform(table) if transform else table).to_csv("data.csv", index=False)
    Path("split.csv").write_text("from,to\nsite-1,site-2\n")
    Path("unknown.csv").write_text("from,to\nsite-1,site-9\n")
    code, message = run_cli(f"train data.csv --out out {options}")
    assert code == 1 and expected_message in message and not Path("out").exists()


def test_client_failure_leaves_no_clock(table, run_cli, monkeypatch):
    table.to_csv("data.csv", index=False)
    monkeypatch.setattr(Learner, "set_state", lambda *_: 1 / 0)
    code, message = run_cli("train data.csv --out out --route site-1,site-2,site-3")
    assert code == 1 and "Center 'site-2': It failed with ZeroDivisionError" in message
    assert not Path("out").exists()


def test_existing_result_is_replaced_only_with_overwrite(table, result, run_cli):
    table.to_csv("data.csv", index=False)
    result.save("out")
    before = Path("out/clock.safetensors").read_bytes()
    code, message = run_cli("train data.csv --out out --seed 1")
    assert (
        code == 1 and "exists" in message and Path("out/clock.safetensors").read_bytes() == before
    )
    assert run_cli("train data.csv --out out --seed 1 --overwrite")[0] == 0
    assert Path("out/clock.safetensors").read_bytes() != before


def test_user_text_is_escaped(table, run_cli):
    table["center"] = table["center"].replace("site-1", "<script>$\\x$")
    table.loc[0, "sample_id"] = "=1+1"
    table.to_csv("data.csv", index=False)
    run_cli("train data.csv --out out")
    page = Path("out/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    run_cli("predict out/clock.safetensors data.csv --out ages.csv")
    assert pd.read_csv("ages.csv")["sample_id"][0] == "'=1+1"


def test_run_config_declares_every_option():
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())
    config = project["tool"]["flwr"]["app"]["config"]
    groups = TrainingConfig, DataConfig, HardwareConfig, FlowerRunPaths, RouteConfig
    assert set(config) == {name for group in groups for name in group.model_fields} - {"extra"}
    assert (
        RunOptions.from_options(config, False) == RunOptions.from_options({}, False)
        and FlowerRunPaths.from_options(config) == FlowerRunPaths()
    )
