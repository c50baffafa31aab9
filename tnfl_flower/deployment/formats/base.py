"""Reading and writing of versioned JSON documents."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter

from tnfl_flower.output import write_files
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.versioning import check_format_version

FORMAT = 2
"""The latest format."""


class StoredModel(BaseModel):
    """An immutable JSON object. The alias of a field is its stored key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Document(StoredModel):
    """A JSON object with a format version."""

    display_name: ClassVar[str] = "the expected tnfl document"
    format: int

    @classmethod
    def read(cls, path: Path, hint: str = "") -> Self:
        """Read and validate `path`. `hint` is appended to the error for an unreadable file."""
        return read_document(path, cls, cls.display_name, hint)

    def to_bytes(self) -> bytes:
        """Return the contents of the document's file."""
        return self.model_dump_json(indent=1).encode() + b"\n"

    def write(self, path: Path, is_private: bool = False) -> None:
        """Replace `path` atomically."""
        write_files(path.parent, {path.name: self.to_bytes()}, True, is_private)


def read_document(path: Path, document_type: Any, display_name: str, hint: str) -> Any:
    """Read `path` as `document_type`, which is a `Document` class or a union of them."""
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content["format"], FORMAT)
        return TypeAdapter(document_type).validate_python(content)
    except OSError as error:
        raise TnflError(f"{path} cannot be read: {error.strerror}. {hint}".strip()) from None
    except ValueError, LookupError, TypeError:
        raise TnflError(f"{path} is corrupt, or is not {display_name}.") from None
