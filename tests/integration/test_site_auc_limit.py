"""`tnfl site init --max-auc`, on simulated cohorts."""

import json
import re

import pytest

from tests.support.deployments import provision_chain
from tests.support.helpers import run_sites
from tnfl_flower import TnflError, simulate
from tnfl_flower.cli import site as site_commands
from tnfl_flower.deployment.coordinator.runner import run_plan
from tnfl_flower.deployment.site.store import SiteStore


def set_site_limit(site, max_auc, **options):
    options |= {"name": site.name, "max_auc": max_auc, "overwrite": True, "threads": 1}
    return SiteStore.create(site.path, site.settings.data, options)


def get_log_details(site):
    return {entry.description: entry.details for entry in site.open_log().entries}


def test_init_validates_the_limit_and_overwrite_keeps_it(tmp_path, table, run_cli):
    table.to_csv(tmp_path / "data.csv", index=False)
    command = "site init site --name site-1 --data data.csv --overwrite"
    for arguments, expected in (("", 0.7), ("--max-auc 0.6", 0.6), ("", 0.6)):
        assert run_cli(f"{command} {arguments}")[0] == 0
        assert SiteStore(tmp_path / "site").policy.max_auc == expected
    for value in ("0.5", "70", "nan"):
        exit_code, error = run_cli(f"{command} --max-auc {value}")
        assert exit_code == 1 and "max_auc" in error


def test_the_default_method_adapts_to_a_site_limit_below_the_plans(tmp_path, capsys):
    coordinator, (site, *others) = provision_chain(tmp_path, simulate(3, 600, 200), max_auc=1)
    site = set_site_limit(site, 0.6)
    site_commands.approve(directory=site.path, plan=coordinator.path / "plan.json")
    output = capsys.readouterr().out
    assert "limit 0.6; site 0.6, plan 1" in output and "Over the limit" not in output
    assert 0.5 < float(re.search(r"Hand-off to site-2: (\S+)", output)[1]) <= 0.6
    with run_sites([site, *others]):
        result = run_plan(coordinator, tmp_path / "out", {}, print, resume=False)
    # 2 * Phi^-1(0.6)^2 = 0.128 features for each training subject.
    assert len(result.clock.model.preprocessor.schema.features) <= 0.128 * 600
    hops = json.loads((tmp_path / "out/metrics.json").read_text())["hops"]
    audit = next(hop["audit"] for hop in hops if hop["audit"])
    assert get_log_details(site)["audit"].startswith(f"measured AUC {audit['auc']:.2f} ")
    assert get_log_details(site)["audit"] in site.open_log().summary()


def test_a_model_over_the_site_limit_is_not_sent_under_a_paper_preset(tmp_path):
    options = {"preset": "paper-ukb", "max_auc": 1, "overrides": "epochs=1,cvae_epochs=1"}
    coordinator, (site, *others) = provision_chain(tmp_path, simulate(3, 75, 200), **options)
    site = set_site_limit(site, 0.7)
    assert "Over the limit" in site.format_expected_aucs(coordinator.load_plan())
    with run_sites([site, *others]), pytest.raises(TnflError, match=r"exceeds max_auc=0\.7"):
        run_plan(coordinator, None, {}, print, resume=False)
    details = get_log_details(site)
    assert "training envelope" not in details
    assert re.search(r"membership AUC of \d\.\d\d exceeds max_auc=0\.7", details["refusal"])


@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_an_unassessed_method_needs_a_site_without_a_limit(tmp_path, method):
    coordinator, (site, *_) = provision_chain(tmp_path, method=method)
    site = set_site_limit(site, 0.7, allow=[method])
    with pytest.raises(TnflError, match=r"cannot enforce this site's max_auc=0\.7"):
        site.validate_plan(coordinator.load_plan())
    with pytest.raises(TnflError, match="cannot enforce"):
        site.load_approved_plan()
