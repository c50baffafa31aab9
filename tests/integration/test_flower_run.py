"""`flwr run .` as a real simulation on Ray."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks import flower_run
from benchmarks.flower_run import private_flower
from tests.support.helpers import PROJECT_DIRECTORY
from tnfl_flower import train

COMPLETED = "finished:completed"
FEDAVG_OPTIONS = {"method": "fedavg", "overrides": "fedavg_rounds=3"}


@pytest.fixture(scope="module")
def flower():
    with private_flower() as flower:
        yield flower


@pytest.mark.slow
def test_default_run_trains_on_simulated_centers(flower):
    assert flower.run()[0] == COMPLETED
    (metrics,) = flower.working_directory.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_text())["r"] > 0.95


@pytest.mark.parametrize("options", [{}, pytest.param(FEDAVG_OPTIONS, marks=pytest.mark.slow)])
def test_clock_equals_that_of_the_python_api(flower, table, options, tmp_path):
    table.loc[:99, "center"] = "site-4"
    table.to_parquet(tmp_path / "data.parquet")
    star_edges = "".join(f"site-1,site-{leaf}\nsite-{leaf},site-1\n" for leaf in (2, 3, 4))
    (tmp_path / "trust.csv").write_text("from,to\n" + star_edges)
    options = options | {"data": tmp_path / "data.parquet", "trust": tmp_path / "trust.csv"}
    assert flower.run(4, out=tmp_path / "flower", threads=1, **options)[0] == COMPLETED
    train(threads=1, out=tmp_path / "python", **options)
    for name in ("{}/clock.safetensors", "{}-private/centers/site-4.csv"):
        actual, expected = (tmp_path / name.format(run) for run in ("flower", "python"))
        assert actual.read_bytes() == expected.read_bytes()


@pytest.mark.slow
def test_wrong_node_count_reports_the_correct_option(flower, table, tmp_path):
    table.to_parquet(tmp_path / "data.parquet")
    status, details = flower.run(data=tmp_path / "data.parquet", out=tmp_path / "out")
    assert status == "finished:failed" and "--federation-config 'num-supernodes=3'" in details
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_both_apps_import_the_bundle_and_not_the_installed_packages(flower, tmp_path, monkeypatch):
    project, record_path = tmp_path / "project", tmp_path / "imports.txt"
    for name in ("tnfl_flower", "strategies", "clients", "dann"):
        shutil.copytree(PROJECT_DIRECTORY / name, project / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT_DIRECTORY / name, project)
    # One function that only the ServerApp calls, and one that only the ClientApp calls.
    functions = {
        "strategies/tnfl_strategies/workflows.py": "score_clock",
        "clients/tnfl_clients/operations/hops.py": "_validate_hop",
    }
    for path, name in functions.items():
        with (project / path).open("a") as file:
            file.write(
                f"def {name}(*arguments, original={name}):\n"
                f"    with open({str(record_path)!r}, 'a') as file: print(__file__, file=file)\n"
                "    return original(*arguments)\n"
            )
    monkeypatch.setattr(flower_run, "PROJECT", project)
    assert flower.run(out=tmp_path / "out")[0] == COMPLETED
    paths = {Path(line) for line in record_path.read_text().splitlines()}
    assert {path.name for path in paths} == {"workflows.py", "hops.py"}
    assert all(path.is_relative_to(flower.working_directory.resolve()) for path in paths)
