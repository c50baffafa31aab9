"""Checkpoints on disk, from which a repeated command resumes."""

import json
import time
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError

from tnfl_clients.models.backbone import DIVERGENCE_MESSAGE
from tnfl_clients.serialization import deserialize_tensors, read_header, serialize_tensors
from tnfl_dann.trainer import Trainer
from tnfl_flower.experiments.dann import checkpoint_format
from tnfl_flower.output import get_private_directory, write_files
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.versioning import check_format_version

SAVE_INTERVAL_SECONDS = 30


class CheckpointStore:
    """The checkpoints of one output directory. Without a directory, nothing is stored.

    They contain per-sample latents, so they go to `DIR-private/checkpoints`. Release 0.1.0 wrote
    them to `DIR/checkpoints`, which is still read.
    """

    def __init__(self, out: Path | None = None) -> None:
        self._roots = [] if out is None else [get_private_directory(out), out]
        self._used_paths: list[Path] = []

    def train_to_completion(self, trainer: Trainer) -> None:
        """Resume `trainer` if it has a checkpoint, and train it to the end, saving periodically."""
        name = f"checkpoints/{checkpoint_format.compute_file_name(trainer)}" if self._roots else ""
        paths = [root / name for root in self._roots]
        self._used_paths += paths
        if path := next(filter(Path.exists, paths), None):
            load_checkpoint(trainer, path)
        save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        while not trainer.is_finished:
            try:
                trainer.train_epoch()
            except FloatingPointError:
                raise TnflError(DIVERGENCE_MESSAGE) from None
            if paths and (trainer.is_finished or time.monotonic() >= save_time):
                files = {name: serialize_checkpoint(trainer)}
                write_files(self._roots[0], files, overwrite=True, is_private=True)
                save_time = time.monotonic() + SAVE_INTERVAL_SECONDS

    def delete_checkpoints(self) -> None:
        """Delete the checkpoints of this run, and the directories that become empty."""
        for path in self._used_paths:
            path.unlink(missing_ok=True)
        for directory in [root / "checkpoints" for root in self._roots] + self._roots[:1]:
            with suppress(OSError):
                directory.rmdir()


def serialize_checkpoint(trainer: Trainer) -> bytes:
    """Return the state of `trainer` as a safetensors file."""
    header = json.dumps({"format": checkpoint_format.FORMAT_VERSION})
    return serialize_tensors(checkpoint_format.export_tensors(trainer), header)


def load_checkpoint(trainer: Trainer, path: Path) -> None:
    """Load the file `path` into `trainer`. Raise `TnflError` if it is corrupt or too new."""
    try:
        data = path.read_bytes()
        version = json.loads(read_header(data))["format"]
        check_format_version(path, version, checkpoint_format.FORMAT_VERSION)
        checkpoint_format.import_tensors(trainer, deserialize_tensors(data))
    except OSError, SafetensorError, KeyError, RuntimeError, ValueError:
        raise TnflError(f"Checkpoint {path} is corrupt. Delete it to retrain that part.") from None
