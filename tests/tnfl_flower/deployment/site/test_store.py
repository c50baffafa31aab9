import json
import stat

import pytest

from tests.support.deployments import provision_chain
from tnfl_flower import TnflError
from tnfl_flower.deployment.documents import read_plan
from tnfl_flower.deployment.site.store import SiteStore


def test_reconfiguring_a_site_keeps_its_keys_peers_log_and_limit(tmp_path, table):
    site = provision_chain(tmp_path, table, limit=10)[1][0]
    arguments = site.path, tmp_path / "data.parquet"
    with pytest.raises(TnflError, match="is a site already"):
        SiteStore.create(*arguments, {"name": "site-1"})
    updated = SiteStore.create(*arguments, {"name": "site-1", "overwrite": True})
    assert (updated.keys.public, updated.policy.limit) == (site.keys.public, 10)
    assert updated.edges == {("site-1", "site-2")}
    assert [entry.description for entry in updated.open_log().entries] == ["card", "card"]
    assert stat.S_IMODE(site.path.stat().st_mode) == 0o700
    assert stat.S_IMODE((site.path / "keys.secret").stat().st_mode) == 0o600


def test_a_directory_with_other_files_is_not_used(tmp_path, table):
    table.to_parquet(tmp_path / "data.parquet")
    with pytest.raises(TnflError, match="contains other files"):
        SiteStore.create(tmp_path, tmp_path / "data.parquet", {"name": "site-1"})


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda plan: plan["settings"].update(new_option=1), "'new_option', which this tnfl does"),
        (lambda plan: plan["settings"].update(overrides={"new_size": 1}), "new_size"),
        (lambda plan: plan["settings"].update(seed=-1), "Invalid setting: seed"),
        (lambda plan: plan["settings"].pop("seed"), "incomplete"),
        (lambda plan: plan["architecture"].update(width=32), "do not give its architecture"),
        (lambda plan: plan.update(new_field=1), "is not a plan"),
        (lambda plan: plan.update(format=3), "needs a newer tnfl"),
        (lambda plan: plan.update(code="0000"), "a new plan is needed"),
    ],
)
def test_a_plan_that_the_installed_code_would_not_write_is_rejected(tmp_path, mutate, message):
    coordinator, (site, *_) = provision_chain(tmp_path)
    content = json.loads((coordinator.path / "plan.json").read_text())
    mutate(content)
    (tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(TnflError, match=message):
        plan = read_plan(tmp_path / "plan.json")
        site.approve(plan, plan.fingerprint)
    assert site.load_approved_plan()[0] == coordinator.load_plan()
