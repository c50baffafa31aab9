"""The public API, and installation beside a user's own modules."""

import inspect
import subprocess
import sys
import zipfile
from annotationlib import Format
from typing import get_args, get_origin

import pytest

import tnfl_flower
from tests.support.helpers import PROJECT_DIRECTORY
from tnfl_clients.data.config import DataArguments, DataConfig
from tnfl_strategies.protocol.configs import (
    HardwareArguments,
    HardwareConfig,
    TrainingArguments,
    TrainingConfig,
)

FUNCTION_NAMES = [name for name in dir(tnfl_flower) if name.islower()]


def test_dir_lists_the_api():
    assert {"train", "Clock", "TnflError", "dann_train"} <= set(dir(tnfl_flower))
    assert "os" not in dir(tnfl_flower)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_has_typed_and_documented_parameters(name):
    function = getattr(tnfl_flower, name)
    docstring = inspect.getdoc(function)
    assert "Parameters\n---" in docstring and "Returns\n---" in docstring
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    for parameter in signature.parameters.values():
        assert parameter.name in docstring.partition("Parameters\n---")[2]
        if parameter.kind is parameter.VAR_KEYWORD:
            assert get_origin(parameter.annotation).__name__ == "Unpack"
            assert get_args(parameter.annotation)[0].__optional_keys__


@pytest.mark.parametrize(
    ("arguments", "config"),
    [
        (DataArguments, DataConfig),
        (TrainingArguments, TrainingConfig),
        (HardwareArguments, HardwareConfig),
    ],
)
def test_keyword_arguments_match_cli_options(arguments, config):
    options = {name for name, field in config.model_fields.items() if field.description}
    assert arguments.__optional_keys__ == options


def test_user_modules_with_the_names_of_source_roots_do_not_interfere(tmp_path):
    (tmp_path / "clients").mkdir()
    for name in ("strategies.py", "dann.py", "clients/billing.py"):
        (tmp_path / name).write_text("OWNER = 'user'\n")
    script = (
        "import tnfl_flower, tnfl_dann; tnfl_flower.check; import strategies, dann, clients.billing"
        "\nprint(strategies.OWNER, dann.OWNER, clients.billing.OWNER)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["user"] * 3


@pytest.mark.slow
def test_wheel_contains_only_prefixed_packages(tmp_path):
    command = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path]
    subprocess.run([*command, PROJECT_DIRECTORY], check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    packages = {name.partition("/")[0] for name in names if ".dist-info" not in name}
    assert packages == {"tnfl_flower", "tnfl_strategies", "tnfl_clients", "tnfl_dann"}
    assert {f"{package}/py.typed" for package in packages} <= set(names)
