"""Format 2. Frozen once released: see the package docstring.

A plan stores its architecture, so that verifying a clock depends on no preset. Its settings may
have any keys besides "method", because a plan runs only on the code that wrote it.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, JsonValue

from tnfl_flower.deployment.formats import base, v1


class Plan(v1.Plan):
    format: Literal[2] = 2  # type: ignore[assignment]
    architecture: dict[str, JsonValue]

    def get_architecture(self) -> dict[str, Any]:
        return self.architecture


class _LogDetails(v1.Document):
    details: str = ""


class LogEntry(v1.LogEntry, _LogDetails):
    """A line of log.jsonl in either format. `details` is inherited, so that `hash` stays last."""

    format: Literal[1, 2] = 2  # type: ignore[assignment]


class UnsignedDocument(base.Document):
    """A document whose own fields no signature covers. Format 1 is upgraded as it is read."""

    format: Annotated[Literal[1, 2], AfterValidator(lambda _: 2)] = 2
