"""Builders of deployment directories for tests."""

import shutil

from tests.support.helpers import PROJECT_DIRECTORY, load_test_centers
from tnfl_flower import simulate
from tnfl_flower.deployment.loopback.provisioning import provision_deployment

CHAIN = [("site-1", "site-2"), ("site-2", "site-3")]
FORMAT_1_DIRECTORY = PROJECT_DIRECTORY / "tests/fixtures/format-1"
FORMAT_1_PLAN_ID = "747c-eba3-7432-f814-ba1f-7b92-5a7a-3635"
FORMAT_1_RESULTS = FORMAT_1_DIRECTORY / "site-2/results" / FORMAT_1_PLAN_ID


def provision_chain(root, table=None, **options):
    """Return a coordinator and three sites that have approved a plan along `CHAIN`."""
    table = simulate(centers=3, people=300, features=8) if table is None else table
    table.to_parquet(root / "data.parquet")
    options = {"data": root / "data.parquet", "threads": 1, **options}
    return provision_deployment(root, load_test_centers(table), CHAIN, options)


def copy_format_1_deployment(directory):
    """Copy the coordinator, the site and the data that release 0.1.0 wrote."""
    for name in ("coordinator", "site-2"):
        shutil.copytree(FORMAT_1_DIRECTORY / name, directory / name)
    shutil.copy(FORMAT_1_DIRECTORY / "data.csv", directory)
