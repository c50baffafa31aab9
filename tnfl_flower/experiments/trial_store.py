"""Finished runs on disk, so that an interrupted experiment resumes."""

import json
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tnfl_flower.experiments import trial_format
from tnfl_flower.experiments.trial import Command, TrialKey, TrialResult
from tnfl_flower.output import get_private_directory, validate_output_paths, write_files
from tnfl_strategies.protocol.errors import TnflError, format_names

REMEDY = "Pass --overwrite (overwrite=True) or change --out."

log = logging.getLogger("tnfl")


def get_store_path(output_directory: Path, command: Command) -> Path:
    """Return the path of `runs.jsonl`, which for `compare` holds per-sample predictions."""
    shared_path = output_directory / trial_format.FILENAME
    if command == "sweep" or shared_path.exists():
        return shared_path
    return get_private_directory(output_directory) / trial_format.FILENAME


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Keep other experiments out of `directory`, which is removed again if it stays empty."""
    lock_path, existed = directory / ".lock", directory.exists()
    validate_output_paths([lock_path], overwrite=True)
    try:
        with FileLock(lock_path, timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock_path.unlink()
                    if not existed:
                        directory.rmdir()
    except Timeout:
        raise TnflError(f"Another tnfl process is writing to {directory}. Change --out.") from None


class TrialStore:
    """`settings` holds everything that the runs depend on. Without `path`, nothing is stored."""

    def __init__(self, path: Path | None, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, json.loads(json.dumps(settings))
        self.results: dict[TrialKey, TrialResult] = {}
        self._valid_size = 0

    def load(self, expected_keys: Collection[TrialKey]) -> None:
        """Read the stored runs. All must belong to this experiment, so that none is lost."""
        assert self.path
        try:
            with self.path.open("rb") as file:
                package_version, stored = trial_format.decode_header(file.readline(), self.path)
                # An option that the file does not list is covered by the digest of the data.
                changed = [n for n, value in self.settings.items() if stored.get(n, value) != value]
                if changed:
                    raise TnflError(
                        f"{self.path} is from an experiment with other {format_names(changed)}. "
                        f"{REMEDY}"
                    )
                self._valid_size = file.tell()
                # A line without a newline was truncated by a crash, and its run is repeated.
                while (line := file.readline()).endswith(b"\n"):
                    key, result = trial_format.decode_trial(line)
                    self.results[key], self._valid_size = result, file.tell()
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            raise TnflError(f"{self.path} is corrupt. {REMEDY}") from None
        if not set(expected_keys) >= set(self.results):
            raise TnflError(f"{self.path} has runs that this experiment would leave out. {REMEDY}")
        if package_version != version("tnfl"):
            log.warning("The stored runs were started with tnfl %s.", package_version)

    def add(self, key: TrialKey, result: TrialResult) -> None:
        """Record a finished run, and append it to the file."""
        self.results[key] = result
        if self.path is None:
            return
        if not self._valid_size:
            header = trial_format.encode_header(version("tnfl"), self.settings)
            is_private = self.settings["command"] == "compare"
            write_files(self.path.parent, {self.path.name: header}, True, is_private)
            self._valid_size = len(header)
        try:
            with self.path.open("r+b") as file:
                file.truncate(file.seek(self._valid_size))
                file.write(trial_format.encode_trial(key, result))
                self._valid_size = file.tell()
        except OSError as error:
            raise TnflError(f"Writing to {self.path} failed: {error.strerror}.") from None
