"""Olink's NPX exports, long and wide."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_rows, parse_values
from tnfl_clients.io.grid import Grid
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import UNNAMED_PREFIX, TableReader, normalize_header, open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError, format_names

CONTROL_TYPE = r"(?i)control|ctrl|blank|empty|calibrator|buffer|^qc|^neg"
CONTROL_ID = (
    r"(?i)^(?:empty(?:.?well)?|blank|buffer|ipc|(?:neg|pos|plate|sample)[a-z]*.?(?:control|ctrl)"
    r"|control.sample.(?:as|us|cs))(?:[^a-z]|$)"
)
"""Names that Olink's software gives to wells without a study sample."""
SUSPECTED_CONTROL_ID = r"(?i)control|ctrl"
CONTROL_ASSAY = r"(?i)^(?:inc|ext|amp|det)[a-z]*.?(?:control|ctrl)"
FOOTER = (
    r"(?i)(?:.*[ _.]|plate|max)?(?:lod|lloq|uloq|lql)(?:[ _]?[(:].*)?|missing.?(?:data.)?freq.*"
    r"|normali[sz]ation|assay.warning|(?:lowest|highest) quantifiable level"
)
ASSAY_COLUMNS = {"olinkid", "assay", "uniprot", "panel", "npx", "lod", "missingfreq"}
UNUSED_REASON = "Olink's annotation or quality control"


def is_long_export(table: TableReader) -> bool:
    """Whether `table` has one row for each sample and assay."""
    keys = {*map(normalize_header, table.columns[:200])}
    return {"sampleid", "npx"} <= keys and bool({"olinkid", "assay"} & keys)


def is_wide_export(grid: Grid) -> bool:
    """Whether `grid` has Olink's header rows."""
    return {"assay", "olinkid"} <= {*grid.list_first_cells()}


def open_long_export(table: TableReader, request: ReadRequest) -> AssayReader:
    """Pivot a long export. Columns that are constant within each sample become metadata."""
    frame = table.read(table.columns)
    columns = {normalize_header(name): name for name in table.columns}

    def get_text(key: str) -> pd.Series:
        return to_text(frame[columns[key]]) if key in columns else pd.Series("", frame.index, str)

    sample_ids, assay_ids = (
        get_text("sampleid"),
        get_text("olinkid" if "olinkid" in columns else "assay"),
    )
    assay_ids = assay_ids.mask(assay_ids == "", get_text("assay"))
    # A sample that was measured twice gets a second row, and is never silently averaged.
    repeats = sample_ids.groupby([sample_ids, assay_ids]).cumcount()
    row_indices = sample_ids.groupby([sample_ids, repeats], sort=False).ngroup().to_numpy()
    column_indices, unique_assay_ids = pd.factorize(assay_ids)
    table = replace(table, notes=list(table.notes))
    values = np.full((row_indices.max(initial=-1) + 1, len(unique_assay_ids)), np.nan, np.float32)
    values[row_indices, column_indices] = parse_values(frame[[columns["npx"]]], table, table.notes)[
        :, 0
    ]

    others = [name for name in table.columns if normalize_header(name) not in ASSAY_COLUMNS]
    by_sample = frame[others].groupby(row_indices)
    metadata = by_sample.first().loc[:, (by_sample.nunique() <= 1).all()]
    used = {*metadata.columns, *map(columns.get, ("sampleid", "npx", "assay", "olinkid"))}
    metadata = metadata.drop(columns=columns["sampleid"], errors="ignore")
    metadata.insert(0, "sample_id", sample_ids.groupby(row_indices).first(), allow_duplicates=True)
    assays = pd.DataFrame(
        {"id": assay_ids, "name": get_text("assay"), "type": get_text("assaytype")}
    )
    sample_types = get_text("sampletype").groupby(row_indices).first()
    assay = _build_assay(
        table, metadata, sample_types, assays.groupby(column_indices).first(), values, request
    )
    unused_columns = {name: UNUSED_REASON for name in table.columns if name not in used}
    return replace(assay, layout="a long Olink export", unused_columns=unused_columns)


def open_wide_export(grid: Grid, request: ReadRequest) -> AssayReader:
    """Read a wide export: header rows, one row for each sample, and footer rows."""
    keys = grid.list_first_cells()
    ids, names = (grid.head[keys.index(key)] for key in ("olinkid", "assay"))
    width = max(map(len, grid.head))
    ids, names = (row + [""] * (width - len(row)) for row in (ids, names))
    assays = pd.DataFrame({"id": ids, "name": names, "type": ""})[1:].query("id != ''")
    if assays["id"].duplicated().any():
        raise TnflError(
            f"In {grid.file.name}, an OlinkID heads several columns. Remove the copies."
        )
    start = 1 + max(keys.index(key) for key in ("olinkid", "assay", "uniprotid") if key in keys)
    # Columns without an OlinkID have no header, so that rows may end before them.
    table = grid.open_rows(
        ["sample_id", *ids[1:]], start, replace(request, is_label="sample_id".__eq__)
    )
    frame = table.read(table.columns)
    sample_ids = to_text(frame["sample_id"])
    is_footer = sample_ids.str.fullmatch(FOOTER) | sample_ids.str.casefold().isin(
        ["", "unit", "panel"]
    )
    frame = frame[~is_footer].reset_index(drop=True)
    table = replace(table, notes=list(table.notes))
    values = parse_values(frame[assays["id"]], table, table.notes)
    metadata = pd.DataFrame({"sample_id": sample_ids[~is_footer].tolist()}, dtype=str)
    sample_types = pd.Series("", metadata.index, str)
    others = {index: name for index, name in enumerate(names) if index and name and not ids[index]}
    for index, name in others.items():
        if normalize_header(name) == "sampletype":
            sample_types = to_text(frame.get(f"{UNNAMED_PREFIX}{index}", sample_types))
    assay = _build_assay(table, metadata, sample_types, assays.reset_index(), values, request)
    unused_columns = dict.fromkeys(others.values(), UNUSED_REASON)
    return replace(assay, layout="a wide Olink export", unused_columns=unused_columns)


def _build_assay(
    table: TableReader,
    metadata: pd.DataFrame,
    sample_types: pd.Series,
    assays: pd.DataFrame,
    values: np.ndarray,
    request: ReadRequest,
) -> AssayReader:
    """Name the features and mark the controls.

    `assays` has the columns id, name and type. `values` has shape (n_samples, n_assays).
    """
    names = assays["name"].mask(assays["name"] == "", assays["id"]).astype(str)
    is_control_assay = names.str.contains(CONTROL_ASSAY) | ~assays["type"].str.lower().isin(
        ["", "assay"]
    )
    # Clocks of release 0.1.0 name an assay of several panels with its OlinkID.
    long_names = names + "_" + assays["id"].astype(str)
    names = names.mask(long_names.isin(request.known_features), long_names)
    frame, notes = pd.DataFrame(values, columns=names), list(table.notes)
    if names.duplicated().any():
        frame = frame.T.groupby(level=0, sort=False).mean().T
    if len(repeated := names[names.duplicated() & ~is_control_assay].unique()):
        message = (
            f"In {table.name}, assays in several panels are averaged: {format_names(repeated)}."
        )
        notes.append(TnflError(message))
    sample_ids, is_untyped = metadata.iloc[:, 0].astype(str), sample_types == ""
    is_control = sample_types.astype(str).str.contains(CONTROL_TYPE)
    is_control |= is_untyped & sample_ids.str.contains(CONTROL_ID)
    is_suspected = is_untyped & ~is_control & sample_ids.str.contains(SUSPECTED_CONTROL_ID)
    measured = replace(open_frame(table.name, frame), inferred=table.inferred, notes=notes)
    return replace(
        open_sample_rows(measured, measured.columns),
        sample_metadata=open_frame(table.name, metadata, table.decimal_comma),
        control_sample_indices=np.flatnonzero(is_control).tolist(),
        suspected_control_indices=np.flatnonzero(is_suspected).tolist(),
        control_features=frozenset(names[is_control_assay]),
        value_type="npx",
    )


LONG_READER = Reader(TableReader, open_long_export, matches=is_long_export)
WIDE_READER = Reader(Grid, open_wide_export, matches=is_wide_export)  # type: ignore[type-abstract]
