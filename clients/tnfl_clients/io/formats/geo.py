"""GEO series matrices: lines of sample metadata, then a table with one column for each sample."""

import re
from dataclasses import replace

import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_columns
from tnfl_clients.io.delimited import TextGrid, split_line
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import normalize_header, open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError

TABLE_BEGIN, TABLE_END = "!series_matrix_table_begin", "!series_matrix_table_end"
SYNONYMS = {
    "age": re.compile(
        r"age(?:[ _,(\[]+(?:in[ _])?(y|yrs?|years?|mos?|months?|wks?|weeks?|days?)[)\]]?)?",
        re.IGNORECASE,
    ),
    "sex": re.compile(r"(?:sex|gender)()", re.IGNORECASE),
}
"""Keys that submitters mix within one series. The group captures the unit."""


def is_series_matrix(grid: TextGrid) -> bool:
    """Whether the file starts with GEO's metadata lines."""
    return any(cell.startswith(("!series", "!sample")) for cell in grid.list_first_cells())


def open_series_matrix(grid: TextGrid, request: ReadRequest) -> AssayReader:
    """Return the assay, with the characteristics as metadata and the series as the center."""
    name, lines = grid.file.name, []
    with grid.open_text() as stream:
        while TABLE_BEGIN not in (line := stream.readline()):
            if not line:
                raise TnflError(f"{name} lacks the line {TABLE_BEGIN}. Download it again.")
            lines.append(split_line(line, "\t"))
        header = split_line(stream.readline(), "\t")
        metadata = _parse_metadata([cells for cells in lines if cells])
        grid = replace(grid, separator="\t", inferred=grid.inferred | {"separator": "tab"})
        table_request = replace(request, is_label=lambda column: column == header[0])
        table = grid.open_rows(header, len(lines) + 2, table_request)
        probes = to_text(table.read(table.columns[:1]).iloc[:, 0]).tolist()
        if not probes or not probes.pop().startswith(TABLE_END):
            raise TnflError(f"The table of {name} has no end: it is truncated. Download it again.")
        # The join is by accession, never by position.
        samples = [column for column, cell in zip(table.columns, header, strict=True) if cell][1:]
        metadata = metadata.set_index("sample_id").loc[samples].reset_index()
    assay = replace(
        open_sample_columns(table, probes, {sample: sample for sample in samples}),
        layout="a GEO series matrix",
        sample_metadata=open_frame(name, metadata),
        feature_column=table.columns[0],
    )
    if probes:
        return assay
    reason = (
        f"The series matrix {name} has an empty table, as is usual for RNA-seq. The values are in "
        "a supplementary file of the series: pass that as the data, and this file as --samples."
    )
    return replace(assay, empty_reason=reason, notes=[TnflError(reason)])


def _parse_metadata(lines: list[list[str]]) -> pd.DataFrame:
    fields = {cells[0]: cells[1:] for cells in lines}
    if "!Sample_geo_accession" not in fields:
        raise ValueError("It lacks the line !Sample_geo_accession.")
    ids = list(filter(None, fields["!Sample_geo_accession"]))
    frame, second_channel = (_parse_characteristics(lines, len(ids), x) for x in ("ch1", "ch2"))
    # On a two-color array, the common reference is constant and may be in either channel.
    for key, cells in second_channel.items():
        if key not in frame or frame[key].nunique() < min(2, cells.nunique()):
            frame[key] = cells
        else:
            frame[f"ch2 {key}"] = cells
    frame.insert(0, "sample_id", ids)
    keys = set(map(normalize_header, frame))
    if "!Sample_title" in fields and "title" not in keys:
        frame["title"] = fields["!Sample_title"][: len(frame)]
    if "!Series_geo_accession" in fields and "center" not in keys:
        frame["center"] = fields["!Series_geo_accession"][0]
    return frame


def _parse_characteristics(lines: list[list[str]], sample_count: int, channel: str) -> pd.DataFrame:
    """Read each characteristic by its key, since a sample's fields can be shifted by a line."""
    samples: list[dict[str, str]] = [{} for _ in range(sample_count)]
    spellings: dict[str, str] = {}
    for name, *cells in lines:
        if not name.startswith(f"!Sample_characteristics_{channel}"):
            continue
        for sample, cell in zip(samples, cells, strict=False):
            mark = ":" if ":" in cell else "="
            pair = rf"\s*([^{mark}]+?)\s*{mark}\s*(.*?)\s*(?:[;,|](?=[^;,|{mark}]+{mark})|;?$)"
            for key, value in re.findall(pair, cell) if mark in cell else ():
                if value and normalize_header(key) != "sampleid":
                    key = spellings.setdefault(normalize_header(key), key)
                    is_new = sample.get(key, value) == value
                    sample[key] = value if is_new else f"{sample[key]}; {value}"
    frame = pd.DataFrame(samples)
    for label, pattern in SYNONYMS.items():
        units = {match.string: match[1] for match in map(pattern.fullmatch, frame) if match}
        if len(units) > 1 and frame[list(units)].count(axis=1).max() == 1:
            merged = [
                frame.pop(key).dropna().str.replace(r"(\d)$", rf"\1 {unit or ''}", regex=True)
                for key, unit in units.items()
            ]
            frame[label] = pd.concat(merged).str.strip()
    return frame


READER = Reader(TextGrid, open_series_matrix, matches=is_series_matrix)
