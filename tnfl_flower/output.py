"""Atomic output files that never replace an input, and replace a result only on request."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from tnfl_clients.io.registry import get_supported_suffix
from tnfl_strategies.protocol.errors import TnflError

FORMULA_PREFIX = r"[=+\-@\t\r]"


def get_private_directory(output_directory: str | os.PathLike[str]) -> Path:
    """Return `DIR-private`, which holds the per-sample files of the output directory `DIR`."""
    directory = Path(output_directory)
    if directory.name in ("", ".."):
        directory = directory.resolve()
    return directory.parent / f"{directory.name}-private"


def validate_output_paths(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise `TnflError` unless all `paths` are writable and, without `overwrite`, absent.

    Commands also call this before their work, so that a long run cannot fail at its end.
    """
    for path in paths:
        try:
            directory = next(parent for parent in path.absolute().parents if parent.exists())
            if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
                raise TnflError(f"Output file {path} cannot be written. Change --out.")
            if path.exists() and not overwrite:
                raise TnflError(
                    f"Output file {path} exists. Pass --overwrite (overwrite=True) or change --out."
                )
        except OSError as error:
            raise TnflError(f"Output file {path} cannot be written: {error.strerror}.") from None


def validate_not_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Raise `TnflError` if an output is an input file, or a data file in an input directory."""
    paths = [Path(item) for item in inputs if isinstance(item, str | os.PathLike) and item]
    files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
    input_files = {file.resolve() for file in files if file in paths or get_supported_suffix(file)}
    if conflicts := [path for path in outputs if path.resolve() in input_files]:
        raise TnflError(f"{conflicts[0]} is an input, so it cannot be an output. Change --out.")


def write_files(
    directory: Path, contents: Mapping[str, bytes], overwrite: bool, is_private: bool = False
) -> None:
    """Write `contents` to temporary files, then move them into `directory` in the order given.

    With `is_private`, only the owner can access the directory and the files.
    """
    validate_output_paths([directory / name for name in contents], overwrite)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if is_private:
            directory.chmod(0o700)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".writing-") as staging_directory:
            staged = {name: Path(staging_directory, str(i)) for i, name in enumerate(contents)}
            for name, path in staged.items():
                path.touch(0o600 if is_private else 0o666)
                with path.open("wb") as file:
                    file.write(contents[name])
                    file.flush()
                    os.fsync(file.fileno())
            for name, path in staged.items():
                (directory / name).parent.mkdir(0o700 if is_private else 0o777, True, True)
                path.replace(directory / name)
    except OSError as error:
        raise TnflError(f"Writing to {directory} failed: {error.strerror}.") from None


def to_escaped_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    escaped = {
        name: text[name].astype("string").str.replace(f"^({FORMULA_PREFIX})", r"'\1", regex=True)
        for name in text
    }
    return frame.assign(**escaped).to_csv(index=False, float_format="%.7g").encode()


def unescape_formulas(cells: pd.Series) -> pd.Series:
    """Remove the apostrophes that `to_escaped_csv` added."""
    return cells.str.replace(f"^'({FORMULA_PREFIX})", r"\1", regex=True)


def to_json(value: object) -> bytes:
    """Return `value` as indented, strictly valid JSON."""
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"
