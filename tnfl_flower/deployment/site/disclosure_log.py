"""A site's hash-chained log of all disclosures. An entry is on disk before its item is sent."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from tnfl_clients.operations.handler import Disclosure
from tnfl_flower.deployment.formats.v1 import compute_sha256
from tnfl_flower.deployment.formats.v2 import LogEntry
from tnfl_strategies.protocol.errors import TnflError


class DisclosureLog:
    """An append-only JSON Lines file. Opening it verifies the whole chain."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: list[LogEntry] = []
        # A crash truncated any line without a newline, so its item was never sent.
        *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
        self._valid_byte_count = sum(len(line) + 1 for line in lines)
        for line_number, line in enumerate(lines, 1):
            try:
                entry = LogEntry.model_validate_json(line)
            except ValidationError:
                entry = None
            if not entry or (entry.previous, entry.hash) != (self.head, entry.compute_hash(line)):
                raise TnflError(
                    f"The chain of {path} is broken at line {line_number}: the log was changed."
                )
            self.entries.append(entry)

    @property
    def head(self) -> str:
        """The hash of the last entry, or an empty string."""
        return self.entries[-1].hash if self.entries else ""

    def add(self, disclosure: Disclosure, plan_id: str = "") -> None:
        """Append an entry and flush it to disk."""
        entry = LogEntry(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            plan=plan_id,
            description=disclosure.description,
            details="".join(filter(str.isprintable, disclosure.details)),
            recipient=disclosure.recipient,
            subject_count=disclosure.subject_count,
            min_cell_size=disclosure.min_cell_size,
            size=len(disclosure.data),
            sha256=compute_sha256(disclosure.data),
            previous=self.head,
        )
        entry_hash = entry.compute_hash(entry.model_dump_json().encode())
        entry = entry.model_copy(update={"hash": entry_hash})
        try:
            with self.path.open("ab") as file:
                file.truncate(self._valid_byte_count)
                byte_count = file.write(entry.model_dump_json().encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise TnflError(f"The site's log cannot be written: {error.strerror}.") from None
        self._valid_byte_count += byte_count
        self.entries.append(entry)

    def summary(self) -> str:
        """Return the entries as a table, and the head of the chain."""
        table = pd.DataFrame(
            entry.model_dump(exclude={"format", "details", "sha256", "previous", "hash"})
            | {"plan": entry.plan[:9]}
            for entry in self.entries
        )
        # Appended to each row, because pandas would right-align them to the longest refusal.
        details = ["details", *(entry.details for entry in self.entries)]
        rows = zip(table.to_string(index=False).split("\n"), details, strict=False)
        lines = [f"{row} {text}".rstrip() for row, text in rows]
        return "\n".join([*lines, f"The chain is intact, and ends with {self.head}."])
