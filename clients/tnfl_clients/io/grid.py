"""Cells of a text file or a worksheet, and the search for their header."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from tnfl_clients.io.files import DataFile
from tnfl_clients.io.reader import FEATURE_HEADER, Reader, ReadRequest
from tnfl_clients.io.table import TableReader, normalize_header, parse_numbers
from tnfl_strategies.protocol.errors import TnflError

HEAD_ROW_COUNT = 60
MIN_HEADER_FILL = 0.6
SUMMARY_ROWS = dict.fromkeys(["total", "totals", "grand total", "sum"], "sum")
SUMMARY_ROWS |= {"mean": "mean", "average": "mean", "median": "median", "sd": "std"}
MAX_FOOTER_ROWS = 10
FOOTER_PREFIXES = ("```", "# ")


@dataclass(frozen=True)
class Grid(ABC):
    """Rows of cells whose header is not located yet.

    `head` has the first rows as text, with empty rows in place. `inferred` has the parsing options
    that were inferred so far.
    """

    file: DataFile
    head: list[list[str]]
    inferred: dict[str, str]

    def list_first_cells(self) -> list[str]:
        """Return the normalized first cell of each row of `head`."""
        return [normalize_header(row[0]) if row else "" for row in self.head]

    @abstractmethod
    def open_rows(self, header: Sequence[str], start: int, request: ReadRequest) -> TableReader:
        """Return the table that consists of `header` and the rows from index `start`."""


def find_header_index(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the header. A title fills few cells, and a header nearly all."""
    # The corner cell of a header may be empty.
    counts = [len(row) - row[1:].count("") if any(row) else 0 for row in rows]
    first_cells = [row[0] if row else "" for row in rows]
    start = 0
    if "[Header]" in first_cells:  # Illumina's table follows the title of its last section.
        start = 1 + max(i for i, cell in enumerate(first_cells) if cell[:1] + cell[-1:] == "[]")
    threshold = MIN_HEADER_FILL * max(counts[start:], default=0)
    return next((i for i in range(start, len(rows)) if counts[i] > threshold), 0)


def drop_footer(
    table_name: str, frame: pd.DataFrame, request: ReadRequest
) -> tuple[pd.DataFrame, list[TnflError]]:
    """Return `frame` without last rows that summarize the others, and a note for each.

    A row must have both the name and the values of a summary, so a feature named Total is kept.
    """
    if not request.expects_assay or frame.empty:
        return frame, []
    names = [
        str(x).strip().casefold().removesuffix(":") for x in frame.iloc[::-1, 0][:MAX_FOOTER_ROWS]
    ]
    footer = [*takewhile(lambda x: x in SUMMARY_ROWS or x.startswith(FOOTER_PREFIXES), names)]
    body_count, notes = len(frame) - len(footer), []
    for name in footer if body_count else ():
        if name in SUMMARY_ROWS:
            values = frame.select_dtypes("number").astype(float)
            actual = values.iloc[-1].dropna()
            expected = values[actual.index][:body_count].agg(SUMMARY_ROWS[name])
            if 2 * np.isclose(actual, expected.to_numpy(float), rtol=0.02).sum() <= len(actual):
                break
            notes.append(TnflError(f"In {table_name}, the summary row {name!r} is skipped."))
        elif frame.iloc[-1].count() > 1:
            break
        frame = frame[:-1]
    return frame, notes


def open_grid(grid: Grid, request: ReadRequest) -> TableReader:
    """Locate the header of `grid` and return its table."""
    row_number = request.options.header_row
    if row_number is not None and row_number > len(grid.head):
        raise TnflError(f"--header-row {row_number} is beyond the end of {grid.file.name}.")
    if row_number is None:
        row_number = _infer_header_row(grid, request)
        grid = replace(grid, inferred=grid.inferred | {"header_row": str(row_number)})
    start = row_number or find_header_index(grid.head)
    rows = [row for row in grid.head[start:] if any(row)]
    if not row_number:
        count, stem = len(rows[0]) - 1, grid.file.stem
        samples = [stem] if count == 1 else [f"{stem}_{i + 1}" for i in range(count)]
        return grid.open_rows(["feature", *samples], start, request)
    header = grid.head[start - 1]
    if not any(header):
        raise TnflError(f"Row {row_number} of {grid.file.name} is empty. Change --header-row.")
    if rows and all(len(row) == len(header) + 1 for row in rows):
        if any(row[-1] for row in rows):
            header = ["", *header]  # R omits the cell above its row names.
        elif not _is_corner_cell(header[0], request) and not _is_numeric([rows[0][0]]):
            raise TnflError(
                f"The rows of {grid.file.name} have one field more than its header, and their last "
                "field is empty, so the header fits in two ways. Name the first column, or remove "
                "the separator at the end of each row."
            )
        else:
            header = [*header, ""]
    return grid.open_rows(header, start, request)


def _infer_header_row(grid: Grid, request: ReadRequest) -> int:
    """Return the number of the header's row, from 1, or 0 if the first full row is data."""
    index = find_header_index(grid.head)
    corner, *cells = grid.head[index]
    if not request.expects_assay or _is_corner_cell(corner, request) or not _is_numeric(cells):
        return index + 1
    if request.is_feature_id(corner):
        # R's header for a single sample has one field, like a title.
        has_header = index and len(grid.head[index - 1]) == len(cells) and grid.head[index - 1][0]
        return index if has_header else 0
    # Numbers are headers if they are ordered, or if they are distinct integers above fractions.
    numbers = pd.to_numeric(pd.Series(cells), errors="coerce").dropna().tolist()
    has_fractions = any("." in x or "," in x for row in grid.head[index + 1 :] for x in row[1:])
    are_ids = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) and has_fractions
    if len(numbers) > 2 and (are_ids or all(a < b for a, b in pairwise(numbers))):
        return index + 1
    raise TnflError(
        f"Row {index + 1} of {grid.file.name} holds numbers where a header is expected. Pass "
        "--header-row with the number of the header's row, or --header-row 0 if there is none."
    )


def _is_corner_cell(cell: str, request: ReadRequest) -> bool:
    return (
        not cell or request.is_label(cell) or bool(FEATURE_HEADER.fullmatch(normalize_header(cell)))
    )


def _is_numeric(cells: list[str]) -> bool:
    """Whether the first cells hold a number and no other text, with either decimal mark."""
    numbers, unparsed = parse_numbers(
        pd.Series([x.replace(",", ".") for x in cells[:100]], dtype=str)
    )
    return bool(numbers.count()) and unparsed.empty


GRID_READER = Reader(Grid, open_grid)  # type: ignore[type-abstract]
