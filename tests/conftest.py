import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import tnfl_flower
from tnfl_flower import cli

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture
def table():
    return tnfl_flower.simulate(centers=3, people=600, features=24)


@pytest.fixture(scope="session")
def result():
    """The result of the default method on `table`."""
    return tnfl_flower.train(tnfl_flower.simulate(centers=3, people=600, features=24))


@pytest.fixture
def shared_data():
    if not SHARED_DATA_DIRECTORY.exists():
        pytest.skip("The real data are not beside this checkout.")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def get_real_table_path(shared_data):
    return lambda name: shared_data / "human" / name / "data.parquet"


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Return a function that runs `tnfl` in this process and returns (exit code, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["tnfl", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, capsys.readouterr().err

    return run_command
