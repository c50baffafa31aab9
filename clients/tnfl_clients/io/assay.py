"""Samples and their measurements, independent of the orientation of the table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from tnfl_clients.io.table import (
    CENSORED_VALUE,
    NUMERIC_KINDS,
    TableReader,
    open_frame,
    parse_numbers,
)
from tnfl_strategies.protocol.errors import TnflError, format_names

type DeclaredValueType = Literal["counts", "tpm", "fpkm", "betas", "intensities", "npx"]
type Block = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Feature indices, sample indices, and their float32 values of shape (n_features, n_samples)."""


@dataclass(frozen=True)
class AssayReader:
    """A lazily read matrix of measurements with its sample metadata.

    Attributes
    ----------
    layout
        Description of the format, for messages.
    sample_metadata
        One row for each sample.
    iter_blocks
        Yields the values of the features at the requested indices.
    control_sample_indices, control_features
        The samples and assays that the file declares as the instrument's controls.
    suspected_control_indices
        Samples that only their id marks as controls.
    is_user_table
        A user laid out the table, so any numeric column may be metadata instead of a feature.
    value_type
        What the values are, if the format declares it.
    inferred
        The value that was used for each parsing option that had to be inferred.
    unused_columns
        The reason for each column that is not read as a sample or a feature.
    notes
        Changes made to the values. Reading the blocks can append to them.
    feature_column, sample_columns
        With samples in columns: the column of feature names, and each sample column's id.
    empty_reason
        Why the file has no features, if its format explains that.
    """

    layout: str
    sample_metadata: TableReader
    features: list[str]
    iter_blocks: Callable[[np.ndarray], Iterator[Block]]
    control_sample_indices: Sequence[int] = ()
    control_features: frozenset[str] = frozenset()
    suspected_control_indices: Sequence[int] = ()
    suspected_control_features: frozenset[str] = frozenset()
    is_user_table: bool = False
    value_type: DeclaredValueType | None = None
    inferred: dict[str, str] = field(default_factory=dict)
    unused_columns: dict[str, str] = field(default_factory=dict)
    notes: list[TnflError] = field(default_factory=list)
    feature_column: str = ""
    sample_columns: dict[str, str] = field(default_factory=dict)
    empty_reason: str = ""

    @property
    def name(self) -> str:
        """The file name to use in messages."""
        return self.sample_metadata.name

    @property
    def has_counts(self) -> bool:
        """Whether the format declares read counts."""
        return self.value_type == "counts"


def open_sample_rows(table: TableReader, features: list[str]) -> AssayReader:
    """Return the assay of a table that has one row for each sample."""
    notes = list(table.notes)

    def iter_blocks(feature_indices: np.ndarray) -> Iterator[Block]:
        offset = 0
        for start, chunk in table.iter_chunks([features[index] for index in feature_indices]):
            chunk_indices = feature_indices[offset : offset + chunk.shape[1]]
            offset = (offset + len(chunk_indices)) % max(1, len(feature_indices))
            yield chunk_indices, start + np.arange(len(chunk)), parse_values(chunk, table, notes).T

    layout, inferred = "a table with samples in rows", dict(table.inferred)
    return AssayReader(layout, table, features, iter_blocks, inferred=inferred, notes=notes)


def open_sample_columns(
    table: TableReader, features: list[str], sample_columns: dict[str, str]
) -> AssayReader:
    """Return the assay of a table whose rows are `features`. `sample_columns` maps to the ids."""
    columns, notes = pd.Index(list(sample_columns)), list(table.notes)

    def iter_blocks(feature_indices: np.ndarray) -> Iterator[Block]:
        feature_indices = np.sort(feature_indices)
        for start, chunk in table.iter_chunks(list(sample_columns)):
            bounds = np.searchsorted(feature_indices, [start, start + len(chunk)])
            indices = feature_indices[slice(*bounds)]
            rows = chunk if len(indices) == len(chunk) else chunk.iloc[indices - start]
            yield indices, columns.get_indexer(chunk.columns), parse_values(rows, table, notes)

    return AssayReader(
        "a table with samples in columns",
        open_frame(table.name, pd.DataFrame({"sample_id": list(sample_columns.values())})),
        features,
        iter_blocks,
        inferred=dict(table.inferred),
        notes=notes,
        sample_columns=sample_columns,
    )


def parse_values(chunk: pd.DataFrame, table: TableReader, notes: list[TnflError]) -> np.ndarray:
    """Return `chunk` of `table` as float32, with NaN for missing and for censored values.

    Conversions are recorded in `notes`. Any other text raises `TnflError`.
    """
    is_text = np.array([dtype.kind not in NUMERIC_KINDS for dtype in chunk.dtypes], bool)
    with np.errstate(over="ignore", invalid="ignore"):  # R's NA is a signaling NaN.
        if not is_text.any():
            return chunk.to_numpy(np.float32, na_value=np.nan)
        values = np.empty(chunk.shape, np.float32)
        values[:, ~is_text] = chunk.loc[:, ~is_text].to_numpy(np.float32, na_value=np.nan)
        names = chunk.columns[is_text]
        cells = pd.Series(chunk[names].to_numpy(object).ravel(), dtype=object)
        numbers, unparsed = parse_numbers(cells, table.decimal_comma)
        values[:, is_text] = numbers.to_numpy().reshape(len(chunk), len(names))

    def format_columns(subset: pd.Series) -> str:
        return format_names(names[np.unique(subset.index.to_numpy(int) % len(names))])

    if len(invalid := unparsed[~unparsed.str.fullmatch(CENSORED_VALUE)]):
        raise TnflError(
            f"{table.name} holds text among its numbers. Leave missing values empty, or pass "
            "--decimal or --header-row. In training, --ignore excludes a column.",
            f"Column {format_columns(invalid)} holds {format_names(invalid.unique())}.",
        )
    text = cells[numbers.notna() & (cells.map(type) == str)].astype(str)  # noqa: E721
    thousands_mark = "." if table.decimal_comma else ","
    conversions = {
        "values outside the assay's range, such as <LOD, are read as missing": unparsed,
        "percent signs are removed, so 5% is read as 5": text[text.str.contains("%")],
        f"{thousands_mark!r} is read as a thousands separator (see --decimal)": text[
            text.str.contains(thousands_mark, regex=False)
        ],
    }
    for description, subset in conversions.items():
        if len(subset):
            add_note(notes, f"In {table.name}, {description}.", f"See {format_columns(subset)}.")
    return values


def add_note(notes: list[TnflError], public_message: str, private_detail: str = "") -> None:
    """Append a note, unless an earlier block has added the same `public_message`."""
    if all(note.public_message != public_message for note in notes):
        notes.append(TnflError(public_message, private_detail))
