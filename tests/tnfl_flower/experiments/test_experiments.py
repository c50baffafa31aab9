"""`compare` and `sweep` in one process, against single runs of `train`."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import PROJECT_DIRECTORY, add_split_column
from tnfl_flower import Clock, TnflError, compare, sweep, train
from tnfl_flower.experiments import runner, workers
from tnfl_flower.experiments.trial_store import lock_output_directory

FAST_OPTIONS = {"workers": 1, "backbones": ["linear"]}


@pytest.fixture
def table(table):
    return add_split_column(table)


def compute_mae(clock, rows):
    return np.abs(clock.predict(rows) - rows["age"]).mean()


def test_sweep_matches_train_on_each_route(table, tmp_path):
    findings = sweep(table, out=tmp_path, orders=2, workers=1)
    orders = pd.read_csv(tmp_path / "orders.csv")
    results = [train(table, route=route, threads=1) for route in orders["route"]]
    assert orders["mae"].tolist() == pytest.approx([result.mae for result in results], abs=1e-5)
    by_center = [[c["mae"] for c in result.metrics["centers"].values()] for result in results]
    ranges = findings.tables["centers"]["client_range"]
    np.testing.assert_allclose(ranges, np.ptp(by_center, axis=0), atol=1e-5)
    saved = Clock.load(tmp_path).predict_table(table)
    pd.testing.assert_frame_equal(saved, results[0].clock.predict_table(table), atol=1e-5)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["route"] == results[0].route and metrics["mae"] == pytest.approx(
        orders["mae"][0]
    )


def test_sweep_shows_forgetting_without_replay(table):
    options = {"methods": "default,default-no-replay", "scenarios": "age-bands", "orders": 2}
    with_replay, without_replay = (
        sweep(table, **options, **FAST_OPTIONS).tables["summary"].itertuples()
    )
    assert (
        without_replay.mae > 1.5 * with_replay.mae
        and without_replay.degradation > with_replay.degradation
    )


def test_compare_matches_train_for_each_method(table):
    methods = ["default", "local", "pooled"]
    findings = compare(table, methods=methods, orders=1, new_site="pooled", **FAST_OPTIONS)
    scores = findings.tables["scores"].set_index(["center", "method"])
    route = findings.metrics["route"]
    for method, options in zip(
        methods, [{"route": route}, *({"method": m} for m in methods[1:])], strict=True
    ):
        metrics = train(table, backbone="linear", threads=1, **options).metrics
        for center, center_metrics in ({"(all)": metrics} | metrics["centers"]).items():
            names = ["people", "mae", "rmse", "r", "bias", "slope"]
            expected = [center_metrics[name] for name in names]
            assert scores.loc[(center, method), names].tolist() == pytest.approx(expected, abs=1e-4)

    paired = findings.tables["differences"].set_index(["center", "method"]).loc["(all)", "pooled"]
    overall = scores.loc["(all)"]
    assert paired["mae"] == pytest.approx(overall["mae"]["pooled"] - overall["mae"]["default"])
    unpaired = (overall["mae_upper"] - overall["mae_lower"]).min()
    assert 0 < paired["mae_upper"] - paired["mae_lower"] < unpaired / 2

    is_held_out = table["center"] == "site-2"
    clock = train(table[~is_held_out], method="pooled", backbone="linear", threads=1).clock
    held_out_errors = findings.tables["new_site"].set_index("center")["mae"]
    assert held_out_errors["site-2"] == pytest.approx(
        compute_mae(clock, table[is_held_out]), abs=1e-4
    )


@pytest.mark.parametrize(
    ("experiment", "options", "figures"),
    [
        (compare, {"orders": 1}, {"natural-centers-linear", "natural-gain", "perturbation"}),
        (sweep, {"orders": 2}, {"natural-global", "perturbed-forgetting", "natural-steps-default"}),
    ],
)
def test_each_figure_is_an_svg_with_a_csv(table, tmp_path, experiment, options, figures):
    table["center"] = table["center"].replace("site-1", "=<b>$\\x$")
    experiment(
        table,
        out=tmp_path,
        methods="default,local",
        scenarios="natural,perturbed",
        **options,
        **FAST_OPTIONS,
    )
    svg_paths = list((tmp_path / "figures").glob("*.svg"))
    page = (tmp_path / "report.html").read_text()
    assert figures <= {file.stem for file in svg_paths} and page.count("<img") == len(svg_paths)
    assert "<b>$" not in page
    assert {file.stem for file in tmp_path.glob("*.csv")} == set(
        runner.TABLE_NAMES[experiment.__name__]
    )
    for file in svg_paths:
        assert ElementTree.parse(file).getroot().tag.endswith("svg")
        data = pd.read_csv(file.with_suffix(".csv"))
        assert (
            len(data) and not data.select_dtypes(exclude="number").stack().str.startswith("=").any()
        )


def test_interrupted_sweep_resumes_from_a_truncated_line(table, tmp_path, monkeypatch):
    expected = sweep(table, orders=4, **FAST_OPTIONS).tables["orders"]
    routes, run_trial = [], workers.run_trial

    def run_trial_then_interrupt(trial, rows):
        routes.append(trial.key.route)
        if len(routes) == 4:
            raise KeyboardInterrupt
        return run_trial(trial, rows)

    monkeypatch.setattr(workers, "run_trial", run_trial_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        sweep(table, out=tmp_path, orders=4, **FAST_OPTIONS)
    store_path = tmp_path / "runs.jsonl"
    assert list(tmp_path.iterdir()) == [store_path]
    store_path.write_bytes(store_path.read_bytes()[:-20])
    resumed = sweep(table, out=tmp_path, orders=4, **FAST_OPTIONS).tables["orders"]
    assert routes[4:] == routes[2:4] and resumed.equals(expected)
    assert (
        len(sweep(table, out=tmp_path, orders=5, **FAST_OPTIONS).tables["orders"]) == 5
        and len(routes) == 7
    )


def test_existing_user_file_is_not_overwritten(table, tmp_path):
    (tmp_path / "centers.csv").write_text("mine")
    with pytest.raises(TnflError, match=r"centers\.csv exists"):
        sweep(table, out=tmp_path, **FAST_OPTIONS)


def test_stored_runs_are_never_mixed_or_lost(table, tmp_path):
    sweep(table, out=tmp_path, orders=2, **FAST_OPTIONS)
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    changed = table.assign(protein_0003=table["protein_0003"].mask(table.index == 5, 0))
    for data, options, expected_message in [
        (changed, {"orders": 2}, "other 'data'"),
        (table, {"orders": 2, "screen": 0.5}, "other 'screen'"),
        (table, {"orders": 1}, "would leave out"),
    ]:
        with pytest.raises(TnflError, match=expected_message):
            sweep(data, out=tmp_path, **options, **FAST_OPTIONS)
    assert before == {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    sweep(changed, out=tmp_path, orders=1, overwrite=True, **FAST_OPTIONS)
    assert len(pd.read_csv(tmp_path / "orders.csv")) == 1
    assert not (tmp_path / "figures" / "natural-client-range.svg").exists()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"methods": "best"}, "methods 'best'"),
        ({"orders": 0}, "orders 0"),
        ({"order": 3}, "no option 'order'"),
        ({"routes": "trust"}, "go together"),
        ({"trust": [("site-1", "site-2")]}, "No walk"),
        ({"trust": [("site-1", "site-2")], "scenarios": "skewed"}, "makes new centers"),
        ({"overrides": "cvae_epochs=2"}, "uses 'cvae_epochs'"),
        (
            {"overrides": "learning_rate=1e30", "workers": 1},
            "default, agemoe, natural: .* diverged",
        ),
        ({"cluster": "nowhere"}, "No Ray cluster answers"),
    ],
)
def test_invalid_option_is_reported_and_nothing_is_written(
    table, tmp_path, options, expected_message
):
    with pytest.raises(TnflError, match=expected_message):
        sweep(table, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_second_sweep_on_one_directory_is_rejected(table, tmp_path):
    with lock_output_directory(tmp_path), pytest.raises(TnflError, match="Another tnfl process"):
        sweep(table, out=tmp_path, orders=1, **FAST_OPTIONS)
    assert not list(tmp_path.iterdir())


def test_per_sample_predictions_of_compare_are_private(table, tmp_path):
    options = {"methods": "pooled", "new_site": "none", **FAST_OPTIONS}
    compare(table, out=tmp_path / "out", **options)
    assert not (tmp_path / "out/runs.jsonl").exists()
    assert (tmp_path / "out-private/runs.jsonl").stat().st_mode & 0o077 == 0
    messages = []
    compare(table, out=tmp_path / "out", progress=messages.append, **options)
    assert "1 runs, 1 of them done before" in messages


def test_format_1_sweep_opens_and_continues(tmp_path):
    fixtures, messages = PROJECT_DIRECTORY / "tests/fixtures/format-1", []
    shutil.copy(fixtures / "runs.jsonl", tmp_path)
    options = {"orders": 2, "methods": "default,local", **FAST_OPTIONS}
    with pytest.raises(TnflError, match="other 'max_auc'"):
        sweep(fixtures / "data.csv", out=tmp_path, **options)
    options["max_auc"] = 1
    findings = sweep(fixtures / "data.csv", out=tmp_path, progress=messages.append, **options)
    assert "3 runs, 2 of them done before" in messages
    expected = pd.read_csv(fixtures / "orders.csv")["mae"].tolist()
    assert findings.tables["orders"]["mae"][:2].tolist() == pytest.approx(expected)
    assert (tmp_path / "runs.jsonl").read_bytes().startswith((fixtures / "runs.jsonl").read_bytes())
