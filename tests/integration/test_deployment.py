"""Complete deployments, as separate processes on the loopback interface."""

import json
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support.deployments import CHAIN, provision_chain
from tests.support.helpers import PROJECT_DIRECTORY, TNFL_EXECUTABLE, run_sites
from tnfl_clients.clock import GLOBAL_MODEL_KEY
from tnfl_flower import Clock, TnflError, simulate, train, verify
from tnfl_flower.deployment import wire
from tnfl_flower.deployment.coordinator.runner import run_plan
from tnfl_flower.deployment.loopback.provisioning import find_free_address
from tnfl_strategies.protocol.messages import HopResponse
from tnfl_strategies.protocol.serde import deserialize_payload

STRACE = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,bind", "-o", "trace"]


def can_trace(directory):
    return bool(shutil.which("strace")) and not subprocess.call([*STRACE, "true"], cwd=directory)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(scope="module")
def rehearsal_directory(tmp_path_factory):
    """The directory of one `tnfl rehearse` on the rows of `table`, under strace if available."""
    directory = tmp_path_factory.mktemp("rehearsal")
    simulate(centers=3, people=600, features=24).to_csv(directory / "data.csv", index=False)
    (directory / "tmp").mkdir()
    # Nothing listens at the proxy's address, so a site that used it could not connect.
    variables = {"TMPDIR": str(directory / "tmp"), "HTTPS_PROXY": f"http://{find_free_address()}"}
    command = [TNFL_EXECUTABLE, "rehearse", "data.csv", "--out", "run", "--threads", "1"]
    prefix = STRACE if can_trace(directory) else []
    subprocess.run([*prefix, *command], cwd=directory, env=os.environ | variables, check=True)
    return directory


def test_a_rehearsal_gives_the_results_of_train(rehearsal_directory, result):
    out = rehearsal_directory / "run"
    assert Clock.load(out).model.to_bytes() == result.clock.model.to_bytes()
    path = rehearsal_directory / "run-private/centers/site-1.csv"
    expected = result.acceleration["site-1"]["age_acceleration"]
    assert pd.read_csv(path)["age_acceleration"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert get_mode(path) == 0o600
    assert not any(b"sim000" in path.read_bytes() for path in out.rglob("*.*"))
    assert json.loads((out / "metrics.json").read_text())["round_trips"] == 2 * 3 + 5
    assert " -> ".join(result.route) in verify(out)


def test_a_rehearsal_leaves_no_keys_and_no_processes(rehearsal_directory):
    temporary_directory = rehearsal_directory / "tmp"
    assert not list(temporary_directory.glob("tnfl-*"))
    working_directories = {process.info["cwd"] for process in psutil.process_iter(["cwd"])}
    assert str(rehearsal_directory) not in working_directories


def test_a_rehearsal_uses_only_loopback_addresses(rehearsal_directory, tmp_path):
    if not can_trace(tmp_path):
        pytest.skip("strace is not installed, or may not trace processes here.")
    lines = (rehearsal_directory / "trace").read_text().splitlines()
    calls = [line for line in lines if "AF_INET" in line]
    assert calls and all('"127.0.0.1"' in call or '"::1"' in call for call in calls)


def test_a_run_with_random_kills_gives_the_clock_of_an_uninterrupted_run(table, tmp_path):
    coordinator, sites = provision_chain(tmp_path, table)
    script, out = PROJECT_DIRECTORY / "tests/support/fault_injection.py", tmp_path / "out"
    process = subprocess.run(
        [sys.executable, script, tmp_path, "0"], capture_output=True, text=True, timeout=400
    )
    assert process.returncode == 0, process.stderr
    kills = [tuple(json.loads(line)) for line in process.stdout.splitlines()]
    assert len(kills) >= 20
    assert {("site", "in a write"), ("coordinator", "in a write")} <= set(kills)
    expected_clock = train(table, trust=CHAIN).clock.model.to_bytes()
    assert (out / "clock.safetensors").read_bytes() == expected_clock
    assert "Finished" in coordinator.format_status()
    assert "site-1 -> site-2 -> site-3" in verify(out)

    # Hop durations outlive the process that measured them, and a finished plan overwrites nothing.
    seconds = [hop["seconds"] for hop in json.loads((out / "metrics.json").read_text())["hops"]]
    replayed = run_plan(coordinator, None, {}, print, resume=True)
    assert [hop.seconds for hop in replayed.hops] == seconds
    with pytest.raises(TnflError, match="exists"):
        run_plan(coordinator, out, {}, print, resume=True)

    # The coordinator's disk has no sample id, no row, and no weights but the released ones.
    paths = [path for root in (coordinator.path, out) for path in root.rglob("*") if path.is_file()]
    stored_bytes = b"".join(path.read_bytes() for path in paths)
    assert b"sim000" not in stored_bytes
    rows = table.iloc[:, 4:].to_numpy(np.float32)
    assert not any(row[:3].tobytes() in stored_bytes for row in rows)
    replies = [
        wire.deserialize_content(path.read_bytes().partition(b"\n")[2])
        for path in sorted(coordinator.path.glob("steps/*/*.step"))[:6]
    ]
    hops = [deserialize_payload(HopResponse, reply) for reply in replies]
    assert [bool(hop.public_output) for hop in hops] == [False, False, True] * 2
    assert not any(b"dtype" in hop.encrypted_payload for hop in hops)
    for site, hop in zip(sites[:2], hops[3:5], strict=True):
        entries = site.open_log().entries
        logged = {(entry.description, entry.recipient, entry.size) for entry in entries}
        assert ("training envelope", dict(CHAIN)[site.name], len(hop.encrypted_payload)) in logged

    # The record matches no other clock and no other route.
    model = Clock.load(out).model
    next(model.models[GLOBAL_MODEL_KEY].parameters()).data += 1e-3
    (out / "other.safetensors").write_bytes(model.to_bytes())
    with pytest.raises(TnflError, match="clock is not the one that 'site-3' released"):
        verify(out / "other.safetensors")
    record = json.loads((out / "route.json").read_text())
    record["plan"]["route"][:2] = "site-2", "site-1"
    (out / "route.json").write_text(json.dumps(record))
    with pytest.raises(TnflError, match="is invalid"):
        verify(out)


def test_an_unresponsive_site_is_named_and_can_be_dropped_and_limits_hold(tmp_path):
    table = simulate(centers=3, people=1200, features=12)
    options = {"backbone": "xgboost", "overrides": "epochs=2"}
    coordinator, (_, *sites) = provision_chain(tmp_path, table, limit=20, **options)
    with pytest.raises(TnflError, match="No reply came from 'site-1'"):
        run_plan(coordinator, None, {"timeout": 5}, print, resume=False)
    assert "Stopped: No reply came from 'site-1'" in coordinator.format_status()
    plan = coordinator.build_plan(CHAIN, options | {"drop": "site-1"})
    coordinator.save_plan(plan, CHAIN, overwrite=True)
    for site in sites:
        site.approve(plan, plan.fingerprint)
    with run_sites(sites):
        result = run_plan(coordinator, tmp_path / "out", {}, print, resume=False)
    assert result.route == ["site-2", "site-3"] and result.metrics["dropped"] == ["site-1"]
    assert min(cell.subject_count for cells in result.test_bins.values() for cell in cells) == 20
    entries = [entry for site in sites for entry in site.open_log().entries if entry.subject_count]
    assert min(entry.min_cell_size for entry in entries) >= 20
    results_directory = sites[0].path / "results" / plan.fingerprint
    assert "Dropped: site-1" in verify(results_directory)
    assert get_mode(results_directory / "acceleration.csv") == 0o600
