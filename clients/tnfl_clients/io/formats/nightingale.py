"""Nightingale's results, and other tables with rows of units between the header and the samples."""

from dataclasses import replace

from tnfl_clients.io.assay import AssayReader
from tnfl_clients.io.grid import Grid
from tnfl_clients.io.orientation import open_plain_table
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import TableReader, normalize_header, open_frame
from tnfl_strategies.protocol.errors import TnflError

MAX_ID_COLUMN_INDEX, MAX_DESCRIPTION_ROWS = 20, 8
DESCRIPTION_ROWS = {"unit", "units", "success%", "subgroup"}
REJECTED_VALUE = "TAG"


def find_layout(grid: Grid) -> tuple[int, int] | None:
    """Return the indices of the header row and of the first sample's row."""
    keys = [[*map(normalize_header, row[:MAX_ID_COLUMN_INDEX])] for row in grid.head]
    header_index = next((i for i, row in enumerate(keys) if "sampleid" in row), None)
    if header_index is None:
        return None
    id_index, start = keys[header_index].index("sampleid"), None
    for index in range(header_index + 1, len(keys))[:MAX_DESCRIPTION_ROWS]:
        if DESCRIPTION_ROWS.intersection(keys[index][id_index : id_index + 1]):
            start = index + 1
        elif any(cell.isdecimal() for cell in keys[index][id_index + 1 :]):
            break
    return (header_index, start) if start else None


def open_results(grid: Grid, request: ReadRequest) -> TableReader | AssayReader:
    """Return the sample rows. A value that the vendor rejected becomes missing."""
    header_index, start = find_layout(grid) or (0, 0)
    header = grid.head[header_index]
    table = grid.open_rows(header, start, request)
    frame = table.read(table.columns).replace(REJECTED_VALUE, None)
    cleaned = open_frame(table.name, frame.infer_objects(), table.decimal_comma)
    note = TnflError(
        f"In {table.name}, rows {header_index + 2} to {start} describe the columns and are skipped."
    )
    table = replace(cleaned, inferred=table.inferred, notes=[*table.notes, note])
    if not request.expects_assay:
        return table
    options = request.options.model_copy(update={"orientation": "rows"})
    return open_plain_table(table, replace(request, options=options))


READER = Reader(Grid, open_results, matches=lambda grid: find_layout(grid) is not None)  # type: ignore[type-abstract]
