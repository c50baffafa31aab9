"""The deployment files of release 0.1.0 stay valid, and their sites and coordinator continue."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.deployments import FORMAT_1_PLAN_ID, FORMAT_1_RESULTS, copy_format_1_deployment
from tests.support.helpers import PROJECT_DIRECTORY, run_sites
from tnfl_flower import Clock, train, verify
from tnfl_flower.deployment.coordinator.store import CoordinatorStore
from tnfl_flower.deployment.documents import SiteCard
from tnfl_flower.deployment.loopback.provisioning import find_free_address
from tnfl_flower.deployment.site.store import SiteStore

PACKAGES = ["tnfl_flower", "clients/tnfl_clients", "strategies/tnfl_strategies", "dann/tnfl_dann"]


def describe_new_field(module, class_name):
    return (
        rf"(?m)^class {class_name}\(.*\):$",
        r"\g<0>\n    new_field: int = 1",
        f"from {module} import {class_name}; assert 'new_field' in {class_name}.model_fields",
    )


# A pattern, its replacement in all source files, and code that asserts that the change is loaded.
SOURCE_CHANGES = {
    "training field": describe_new_field("tnfl_strategies.protocol.configs", "TrainingConfig"),
    "data field": describe_new_field("tnfl_clients.data.config", "DataConfig"),
    "schema field": describe_new_field("tnfl_clients.preprocessing.schema", "Schema"),
    "renamed classes": (
        r'(?<!"tnfl )\b(SiteCard|Receipt|DeploymentPlan|RouteRecord)\b',
        r"Renamed\1",
        "from tnfl_flower.deployment.documents import RenamedSiteCard, RenamedReceipt",
    ),
    "preset default": (
        r"(?ms)^PRESETS\b.*?^}$",
        r'\g<0>\nPRESETS["default"] = PRESETS["default"].model_copy(update={"dropout": 0.25})',
        "from tnfl_strategies.protocol.configs import TrainingConfig\n"
        "assert TrainingConfig().architecture.dropout == 0.25",
    ),
}


@pytest.mark.parametrize(
    "change_names",
    [
        pytest.param(list(SOURCE_CHANGES), id="all"),
        *(pytest.param([name], id=name, marks=pytest.mark.slow) for name in SOURCE_CHANGES),
    ],
)
def test_the_released_record_stays_valid_after_a_source_change(tmp_path, change_names):
    changes = [SOURCE_CHANGES[name] for name in change_names]
    for package in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROJECT_DIRECTORY / package, tmp_path / Path(package).name, ignore=ignore)
    for path in tmp_path.rglob("*.py"):
        source = path.read_text("utf-8")
        for pattern, replacement, _ in changes:
            source = re.sub(pattern, replacement, source)
        path.write_text(source, "utf-8")
    script = [*(probe for *_, probe in changes), "from tnfl_flower.cli import main; main()"]
    process = subprocess.run(
        [sys.executable, "-c", "\n".join(script), "verify", FORMAT_1_RESULTS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert f"Plan: {FORMAT_1_PLAN_ID}\nThe clock is the one" in process.stdout


def test_a_released_plan_can_be_shown_but_a_new_plan_is_needed_to_run(tmp_path, run_cli):
    copy_format_1_deployment(tmp_path)
    status = CoordinatorStore(Path("coordinator")).format_status()
    assert FORMAT_1_PLAN_ID in status and "Hops finished: 4 of 4" in status and "Finished" in status
    assert run_cli("site log site-2")[0] == 0
    assert SiteStore(Path("site-2")).policy.max_auc == 0.7
    for command in (
        "site start site-2",
        f"site approve site-2 coordinator/plan.json --fingerprint {FORMAT_1_PLAN_ID}",
        "coordinator start coordinator --out run",
        "coordinator resume coordinator --out run",
    ):
        exit_code, error = run_cli(command)
        assert exit_code == 1 and "a new plan is needed" in error


def test_a_released_site_and_coordinator_run_a_new_plan_with_a_new_site(tmp_path, run_cli):
    def run_successfully(command):
        exit_code, error = run_cli(command)
        assert exit_code == 0, error

    copy_format_1_deployment(tmp_path)
    # The stored port may be in use here. The stored certificate is valid for any loopback port.
    path = Path("coordinator/coordinator.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"address": find_free_address()}))
    unchanged_files = ["site-2/keys.secret", "site-2/card.json", "coordinator/server.key"]
    original_contents = [Path(name).read_bytes() for name in unchanged_files]
    original_log = Path("site-2/log.jsonl").read_bytes()
    table = pd.read_csv("data.csv").replace({"center": {"site-1": "new"}})
    table.to_csv("new.csv", index=False)
    Path("trust.csv").write_text("from,to\nnew,site-2\n")

    run_successfully("site init new --name new --data new.csv")
    run_successfully("coordinator register coordinator new/card.json")
    run_successfully("coordinator plan coordinator --trust trust.csv --drop site-1 --overwrite")
    plan_id = CoordinatorStore(Path("coordinator")).load_plan().fingerprint
    for site, peer, grant in (("new", "site-2", "--send"), ("site-2", "new", "--receive")):
        fingerprint = SiteCard.read(Path(peer, "card.json")).fingerprint
        run_successfully(f"site accept {site} {peer}/card.json --fingerprint {fingerprint} {grant}")
        run_successfully(f"site approve {site} coordinator/plan.json --fingerprint {plan_id}")
    sites = [SiteStore(Path(name)) for name in ("new", "site-2")]
    with run_sites(sites):
        run_successfully("coordinator start coordinator --out run")

    expected = train(table, trust=[("new", "site-2")]).clock.predict(table)
    assert Clock.load("run").predict(table) == pytest.approx(expected, abs=1e-4)
    assert "Route: new -> site-2" in verify(f"site-2/results/{plan_id}")
    assert "Route: site-1 -> site-2" in verify(f"site-2/results/{FORMAT_1_PLAN_ID}")
    assert [Path(name).read_bytes() for name in unchanged_files] == original_contents
    assert sites[1].edges == {("site-1", "site-2"), ("new", "site-2")}

    # The log is one chain across both releases, checked here without the product's code.
    log, previous_hash = Path("site-2/log.jsonl").read_bytes(), ""
    assert log.startswith(original_log) and plan_id.encode() in log
    for entry in map(json.loads, log.splitlines()):
        assert entry["previous"] == previous_hash
        previous_hash = entry.pop("hash")
        text = json.dumps(entry, separators=(",", ":"))
        assert hashlib.sha256(text.encode()).hexdigest() == previous_hash
