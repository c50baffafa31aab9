"""The documentation's links resolve, and its examples run."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pandas as pd
import pytest
import typer

from tests.support.helpers import PROJECT_DIRECTORY, run_sites
from tnfl_dann.hyperparameters import NUMERIC_HYPERPARAMETERS
from tnfl_flower import cli
from tnfl_flower.deployment.documents import DeploymentPlan, SiteCard
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

README = PROJECT_DIRECTORY / "README.md"
DOCS_DIRECTORY = PROJECT_DIRECTORY / "docs"
PAGES = sorted([*PROJECT_DIRECTORY.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def read_shell_commands(page):
    return "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines()


def read_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page():
    links = [f"]({page.relative_to(PROJECT_DIRECTORY)})" for page in PAGES if page != README]
    assert [link for link in links if link not in README.read_text()] == []


@for_each_page
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            assert anchor in read_heading_anchors(linked_page), target


@for_each_page
def test_commands_parse(page):
    for line in read_shell_commands(page):
        if line.startswith("tnfl "):
            command = typer.main.get_command(cli.app)
            arguments = shlex.split(line, comments=True)[1:]
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            command.make_context("tnfl", arguments)


@pytest.mark.parametrize(
    ("filename", "names"),
    [("paper.md", Hyperparameters.model_fields), ("dann.md", NUMERIC_HYPERPARAMETERS)],
)
def test_every_hyperparameter_is_documented(filename, names):
    text = (DOCS_DIRECTORY / filename).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_python_example_runs_and_writes_the_documented_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = DOCS_DIRECTORY / "usage.md"
    (example,) = read_code_blocks(page, "python")
    namespace = {}
    exec(example, namespace)
    assert len(namespace["details"]) == len(namespace["ages"]) == 600
    suffixes = re.findall(r"^\| `DIR(.+?)`", page.read_text(), re.M)
    paths = [Path("run" + suffix.replace("NAME", "site-1")) for suffix in suffixes]
    assert paths and [path for path in paths if not path.exists()] == []


def test_tutorial_runs(run_cli, tmp_path):
    for line in read_shell_commands(DOCS_DIRECTORY / "tutorial.md"):
        if line.startswith("tnfl "):
            assert run_cli(line.removeprefix("tnfl "))[0] == 0, line
        else:
            subprocess.run(line.replace("python", sys.executable), shell=True, check=True)
    assert len(pd.read_csv("ages.csv")) == 170
    reports = [path for path in tmp_path.glob("*/*.html") if "-private" not in path.parent.name]
    assert len(reports) == 3


def test_steward_and_coordinator_guides_complete_a_deployment(run_cli, table):
    """The guide describes the site north. South runs the same commands with the names swapped."""
    steward_commands = read_shell_commands(DOCS_DIRECTORY / "steward.md")
    coordinator_commands = read_shell_commands(DOCS_DIRECTORY / "coordinator.md")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    peers = {"north": "south", "south": "north"}

    def run_matching(commands, pattern, center="north", **placeholders):
        lines = [line for line in commands if re.match(f"tnfl ({pattern})", line)]
        assert lines
        for line in lines:
            if center == "south":
                line = re.sub("north|south", lambda match: peers[match[0]], line)
            line = re.sub(r"(?<!tnfl) site\b", f" {center}", line)
            line = line.replace(" found", f" {center}-found")
            for placeholder, value in (placeholders | {"hub.example.org:8443": address}).items():
                line = line.replace(placeholder, value)
            assert run_cli(line.removeprefix("tnfl ")) == (0, ANY), line

    Path("trust.csv").write_text("from,to\nnorth,south\n")
    table.assign(ill=table.index % 3 == 0).iloc[:, [0, -1]].to_csv("outcomes.csv", index=False)
    for center, frame in zip(peers, (table[::2], table[1::2]), strict=True):
        frame.drop(columns="center").to_csv(f"{center}.csv", index=False)
        run_matching(steward_commands, "check|site init", center)
        shutil.copy(f"{center}/card.json", f"{center}.json")
    run_matching(coordinator_commands, "coordinator (init|register|plan)")
    plan_fingerprint = DeploymentPlan.read(Path(shutil.copy("hub/plan.json", "."))).fingerprint
    for center, peer in peers.items():
        peer_card = SiteCard.read(Path(f"{peer}.json"))
        run_matching(steward_commands, "site accept", center, FINGERPRINT=peer_card.fingerprint)
        run_matching(steward_commands, "site approve", center, FINGERPRINT=plan_fingerprint)
    with run_sites([SiteStore(Path(center)) for center in peers]):
        run_matching(coordinator_commands, "coordinator (start|status)|verify")
    for center in peers:
        run_matching(steward_commands, "site log|verify|associate", center, PLAN=plan_fingerprint)
        shutil.copy(f"{center}-found/association.json", f"{center}-association.json")
    run_matching(coordinator_commands, "coordinator combine")
    assert pd.read_csv("combined/association.csv")["people"].tolist() == [60, 60, 120, 120]
