"""Excel and OpenDocument workbooks."""

import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tnfl_clients.io.files import MAX_LOADED_BYTES, DataFile, translate_read_errors, validate_size
from tnfl_clients.io.grid import HEAD_ROW_COUNT, Grid, drop_footer, find_header_index
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import (
    TableReader,
    infer_decimal_mark,
    open_frame,
    parse_numbers,
    to_text,
)
from tnfl_strategies.protocol.errors import TnflError, format_names

DECIMAL_SAMPLE_CELLS = 10_000
MIN_RIVAL_WIDTH = 0.6
MIN_RIVAL_ROWS = 6
"""A sheet with this many rows and `MIN_RIVAL_WIDTH` of the largest one's columns also has data."""


@dataclass(frozen=True)
class Worksheet(Grid):
    """The typed cells of one worksheet, from its first column that is not empty."""

    cells: pd.DataFrame
    notes: tuple[TnflError, ...] = ()

    def open_rows(self, header: Sequence[str], start: int, request: ReadRequest) -> TableReader:
        body = self.cells.iloc[start:].dropna(how="all").infer_objects()
        is_used = body.notna().any().to_numpy() | np.array([bool(name) for name in header])
        body = body.set_axis(header, axis=1).loc[:, is_used]
        inferred, decimal = dict(self.inferred), request.options.decimal
        if not decimal:
            # Only numbers that are stored as text have a decimal mark.
            text = body.select_dtypes(exclude="float").to_numpy(object)
            text = text[: DECIMAL_SAMPLE_CELLS // max(1, text.shape[1]) + 1]
            rows = ([str(x) if isinstance(x, str | int) else "" for x in row] for row in text)
            decimal = infer_decimal_mark(self.file.name, rows, "")
            if decimal == ",":
                inferred["decimal"] = "comma"
        body, notes = drop_footer(self.file.name, body, request)
        table = open_frame(self.file.name, body, decimal == ",")
        return replace(table, inferred=inferred, notes=[*self.notes, *notes])


def open_workbook(file: DataFile, request: ReadRequest) -> Worksheet:
    """Return the worksheet that `--sheet` names, otherwise the only one that has the data."""
    source, sheet_name = file.get_seekable_source(), request.options.sheet
    # pandas calls python-calamine in a way that is deprecated.
    with translate_read_errors(file.name), warnings.catch_warnings(action="ignore"):
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                byte_count = sum(member.file_size for member in archive.infolist())
            validate_size(file.name, byte_count, file.path.stat().st_size, MAX_LOADED_BYTES)
        with pd.ExcelFile(source, engine="calamine") as book:
            if sheet_name and sheet_name not in book.sheet_names:
                raise TnflError(
                    f"{file.name} has no sheet {sheet_name!r}. Pass --sheet with one of "
                    f"{format_names(book.sheet_names, 20)}."
                )
            frames = book.parse(
                [sheet_name] if sheet_name else None,
                header=None,
                dtype=object,
                keep_default_na=False,
                na_values=[""],
            )
    row_count = HEAD_ROW_COUNT + (request.options.header_row or 0)
    sheets = {}
    for name, cells in frames.items():
        cells = cells.dropna(axis=1, how="all")
        if cells.size:
            cells = cells.set_axis(range(cells.shape[1]), axis=1)
            head = to_text(_flatten(cells[:row_count])).to_numpy(object).reshape(-1, cells.shape[1])
            sheets[name] = Worksheet(file, head.tolist(), {}, cells)
    if not sheets:
        raise TnflError(f"{file.name} is empty.")
    if len(sheets) == 1:
        [(name, sheet)] = sheets.items()
        return sheet if sheet_name else replace(sheet, inferred={"sheet": name})
    name = _select_sheet(file, sheets, request.expects_assay)
    note = TnflError(
        f"Only sheet {name!r} of {file.name} is read. Pass --sheet to read one of "
        f"{format_names(other for other in sheets if other != name)}."
    )
    return replace(sheets[name], inferred={"sheet": name}, notes=(note,))


def _select_sheet(file: DataFile, sheets: dict[str, Worksheet], expects_assay: bool) -> str:
    """Return the largest sheet, counting only columns of measurements if there are any."""
    widths = {name: _count_measured_columns(x) * expects_assay for name, x in sheets.items()}
    if not any(widths.values()):
        widths = {name: sheet.cells.shape[1] for name, sheet in sheets.items()}
    largest = max(sheets, key=lambda name: widths[name] * len(sheets[name].cells))
    headers = {name: sheet.head[find_header_index(sheet.head)] for name, sheet in sheets.items()}
    rivals = [
        name
        for name, sheet in sheets.items()
        if widths[name] > MIN_RIVAL_WIDTH * widths[largest]
        and (len(sheet.cells) >= MIN_RIVAL_ROWS or headers[name] == headers[largest])
    ]
    if len(rivals) > 1:
        raise TnflError(
            f"{file.name} has several sheets of data: {format_names(rivals)}. Select one with "
            "--sheet, or save each center's sheet as a file in one directory."
        )
    return largest


def _count_measured_columns(sheet: Worksheet) -> int:
    """Count the columns that start mostly with numbers. Flags of 0 and 1 are not counted."""
    cells = pd.DataFrame(sheet.head[find_header_index(sheet.head) + 1 :])
    numbers, _ = parse_numbers(_flatten(cells).str.replace(",", "."))
    values = numbers.to_numpy().reshape(cells.shape)
    is_numeric = 2 * np.isfinite(values).sum(0) > (cells != "").sum().to_numpy()
    return int((is_numeric & (np.isfinite(values) & ~np.isin(values, (0, 1))).any(0)).sum())


def _flatten(cells: pd.DataFrame) -> pd.Series:
    return pd.Series(cells.to_numpy(object).ravel(), dtype=object)


READER = Reader(DataFile, open_workbook, (".xlsx", ".xlsm", ".xls", ".ods"))
