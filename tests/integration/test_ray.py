"""Sweeps on real Ray workers."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.flower_run import OFFLINE
from tests.support.helpers import PROJECT_DIRECTORY, TNFL_EXECUTABLE, run_tnfl
from tnfl_flower import simulate, sweep

ORDER_COUNT = 14


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """A directory with the data and the result of a single-worker sweep."""
    directory = tmp_path_factory.mktemp("alone")
    simulate(centers=4, people=600, features=24).to_parquet(directory / "data.parquet")
    options = {"methods": "default", "backbones": "mlp", "overrides": "epochs=2"}
    sweep(directory / "data.parquet", out=directory, orders=ORDER_COUNT, workers=1, **options)
    return directory


def build_arguments(reference_directory, out):
    options = f"--orders {ORDER_COUNT} --workers 2 --backbones mlp --set epochs=2".split()
    return ["sweep", reference_directory / "data.parquet", "--out", out, *options]


def count_finished_runs(directory):
    store_path = directory / "runs.jsonl"
    return store_path.read_bytes().count(b"\n") - 1 if store_path.exists() else 0


def assert_equal_results(first, second):
    for name in ("orders.csv", "centers.csv", "forgetting.csv", "clock.safetensors"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.slow
def test_interrupt_leaves_no_process_and_two_workers_match_one(reference_directory, tmp_path):
    with psutil.Popen(
        [TNFL_EXECUTABLE, *build_arguments(reference_directory, tmp_path)],
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A test runner in the background passes on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while count_finished_runs(tmp_path) < 2:
            assert run.poll() is None
            time.sleep(0.05)
        children = run.children(recursive=True)
        sockets = [c for p in [run, *children] if p.is_running() for c in p.net_connections()]
        assert "raylet" in {process.name() for process in children}
        os.killpg(run.pid, signal.SIGINT)
        message = run.communicate(timeout=60)[1]
    assert run.returncode == 130 and b"Traceback" not in message
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert {c.laddr.ip for c in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    assert 2 <= count_finished_runs(tmp_path) < ORDER_COUNT
    run_tnfl(*build_arguments(reference_directory, tmp_path), check=True)
    assert count_finished_runs(tmp_path) == ORDER_COUNT
    assert_equal_results(reference_directory, tmp_path)


@pytest.mark.slow
def test_cluster_that_loses_a_node_gives_the_same_results(reference_directory, tmp_path):
    unshare_command = ["unshare", "--net", "--map-root-user"]
    if sys.platform != "linux" or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("No network namespace can be made here.")
    script = [
        sys.executable,
        PROJECT_DIRECTORY / "tests/support/two_node_cluster.py",
        tmp_path / "runs.jsonl",
    ]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        process = subprocess.run(
            [
                *unshare_command,
                *script,
                TNFL_EXECUTABLE,
                *build_arguments(reference_directory, tmp_path),
            ],
            env=os.environ | OFFLINE | {"HOME": home, "RAY_TMPDIR": home},
            capture_output=True,
            text=True,
            # Ray lowers its workers' priority, so concurrent tests slow them down considerably.
            timeout=600,
        )
    assert process.returncode == 0, process.stderr
    assert int(process.stdout.split("killed after")[1].split()[0]) < ORDER_COUNT - 2
    assert_equal_results(reference_directory, tmp_path)
