"""Names and locations of the per-center acceleration files of a run."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from tnfl_flower.output import get_private_directory, validate_output_paths
from tnfl_strategies.protocol.errors import TnflError

CENTERS_DIRECTORY = "centers"
MAX_STEM_LENGTH = 240


def get_center_filename(center: str) -> str:
    """Return a safe and unique path, relative to the private directory, for any center name."""
    stem = quote(center, safe="").replace(".", "%2E")
    if len(stem) > MAX_STEM_LENGTH:
        # Quoting never yields "+", so a hashed stem cannot equal an unhashed one.
        suffix = f"+{hashlib.sha256(center.encode()).hexdigest()[:32]}"
        stem = stem[: MAX_STEM_LENGTH - len(suffix)] + suffix
    return f"{CENTERS_DIRECTORY}/{stem}.csv"


def find_centers_directory(run_directory: Path) -> Path | None:
    """Return the directory of a run's acceleration files. Format 1 has it inside the run."""
    roots = run_directory, get_private_directory(run_directory)
    return next((root / CENTERS_DIRECTORY for root in roots if list_center_files(root)), None)


def list_center_files(root: Path) -> list[Path]:
    """Return the acceleration files under `root`, and no other file."""
    return [*filter(_is_acceleration_file, root.glob(f"{CENTERS_DIRECTORY}/*.csv"))]


def validate_center_files(run_directory: Path, centers: Iterable[str], overwrite: bool) -> None:
    """Raise `TnflError` unless the files of `centers` can be written.

    Users store input data under the same names, and `overwrite` never replaces those.
    """
    paths = [get_private_directory(run_directory) / get_center_filename(name) for name in centers]
    validate_output_paths(paths, overwrite)
    if conflicts := [path for path in paths if path.exists() and not _is_acceleration_file(path)]:
        raise TnflError(f"{conflicts[0]} is not the result of an earlier run. Change --out.")


def _is_acceleration_file(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"sample_id,subject_id,center,.*,age_acceleration", file.readline()))
