"""Creation and locking of the state directory of a site or a coordinator."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tnfl_strategies.protocol.errors import TnflError


def create_private_directory(directory: Path, marker_file: str) -> None:
    """Create `directory` with owner-only access, since it will hold private keys.

    An existing directory must have no visible files, or must contain `marker_file`.
    """
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not (directory / marker_file).exists() and any(directory.glob("[!.]*")):
            raise TnflError(f"{directory} contains other files. Choose a new directory.")
        directory.chmod(0o700)
    except OSError as error:
        raise TnflError(f"{directory} cannot be created: {error.strerror}.") from None


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process is killed."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / ".lock", timeout=0.2))
        except Timeout:
            raise TnflError(f"Another tnfl process is using {directory}. Stop it first.") from None
        yield
