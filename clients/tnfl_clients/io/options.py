"""Options that control how a file is parsed. Imports are light, since `tnfl --help` loads it."""

import codecs
import io
from typing import Annotated, Literal, TypedDict

from pydantic import Field, field_validator

from tnfl_strategies.protocol.base_config import BaseConfig, CliOption

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
type Orientation = Literal["rows", "columns"]


class ReadOptions(BaseConfig):
    """Parsing options of a data file. An unset option is inferred from the file."""

    encoding: str = Field("", description="Text encoding, such as utf-8, cp1252 or shift_jis.")
    separator: str = Field(
        "", description="Field separator: comma, semicolon, tab, pipe, space or one character."
    )
    decimal: Annotated[str, CliOption(metavar="MARK")] = Field(
        "", description="Decimal mark: point or comma. The other one separates thousands."
    )
    header_row: int | None = Field(
        None, ge=0, description="Line or worksheet row of the header, from 1. 0: no header."
    )
    sheet: str = Field("", description="Worksheet, R object or archive member that has the data.")
    layer: str = Field("", description="AnnData matrix that has the values: X, raw or a layer.")
    orientation: Literal["rows", "columns"] | None = Field(
        None, description="Whether the samples are in rows or in columns."
    )
    sample_columns: Annotated[str, CliOption(metavar="PATTERN")] = Field(
        "", description="Headers of the sample columns, with * for the id: 'LFQ intensity *'."
    )
    feature_column: str = Field("", description="Column that has the feature names.")
    max_detection_p: float = Field(
        0.05, gt=0, le=1, description="A value whose detection p-value is larger becomes missing."
    )

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError("expected the name of a text encoding") from None
        return encoding and codecs.lookup(encoding).name

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str) -> str:
        separator = (SEPARATOR_NAMES | {r"\t": "\t"}).get(separator, separator)
        if len(separator) > 1 or separator in ('"', "\n", "\r") or not separator.isascii():
            raise ValueError(f"expected {', '.join(SEPARATOR_NAMES)} or one ASCII character")
        return separator

    @field_validator("decimal")
    @classmethod
    def _validate_decimal(cls, decimal: str) -> str:
        decimal = {"point": ".", "comma": ","}.get(decimal, decimal)
        if decimal not in ("", ".", ","):
            raise ValueError("expected point or comma")
        return decimal


class ReadArguments(TypedDict, total=False):
    """Keyword arguments that correspond to the fields of `ReadOptions`."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    header_row: int | None
    sheet: str | None
    layer: str | None
    orientation: Orientation | None
    sample_columns: str | None
    feature_column: str | None
    max_detection_p: float | None


DEFAULT_READ_OPTIONS = ReadOptions()
