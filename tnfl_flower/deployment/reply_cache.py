"""An idempotency store: the reply to each finished step, with its payloads still encrypted."""

from pathlib import Path

from flwr.app import RecordDict

from tnfl_flower.deployment import wire
from tnfl_flower.deployment.formats.v1 import compute_sha256
from tnfl_flower.output import write_files
from tnfl_strategies.protocol.errors import TnflError


class ReplyCache:
    """One file for each step: a line "1 REQUEST_DIGEST REPLY_DIGEST", and then the reply.

    Only the code that a plan pins reads its steps, so replies need no stable encoding.
    """

    def __init__(self, state_directory: Path, plan_id: str) -> None:
        self.directory = state_directory / "steps" / plan_id

    def list_keys(self) -> list[str]:
        """Return the keys of all finished steps, sorted."""
        return sorted(path.stem for path in self.directory.glob("*.step"))

    def get(self, key: str, request: RecordDict) -> RecordDict | None:
        """Return the stored reply or None. Raise `TnflError` if the step had another request."""
        path = self.directory / f"{key}.step"
        if not path.exists():
            return None
        header, _, reply = path.read_bytes().partition(b"\n")
        if header.split()[2:] != [compute_sha256(reply).encode()]:
            raise TnflError(f"The stored step {key} is corrupt.", f"Remove {path} to repeat it.")
        if header != _build_header(request, reply):
            raise TnflError(
                f"The step {key} is rejected: it was already executed with a different request."
            )
        return wire.deserialize_content(reply)

    def put(self, key: str, request: RecordDict, reply: RecordDict) -> None:
        """Store `reply` atomically."""
        data = wire.serialize_content(reply)
        content = _build_header(request, data) + b"\n" + data
        write_files(self.directory, {f"{key}.step": content}, overwrite=True)


def _build_header(request: RecordDict, reply: bytes) -> bytes:
    return f"1 {compute_sha256(wire.serialize_content(request))} {compute_sha256(reply)}".encode()
