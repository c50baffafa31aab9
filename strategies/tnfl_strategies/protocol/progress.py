"""The callback that receives a run's progress messages."""

from collections.abc import Callable

type ProgressCallback = Callable[[str], None]


def ignore_progress(line: str) -> None:
    """Discard a progress message."""
