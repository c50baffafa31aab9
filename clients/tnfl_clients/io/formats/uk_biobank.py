"""UK Biobank's long export of Olink results: one row for each participant, visit and protein."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_rows, parse_values
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import TableReader, normalize_header, open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError

REQUIRED_KEYS = {"eid", "proteinid", "result"}


def find_columns(table: TableReader) -> dict[str, str]:
    """Return the columns by key, without the table prefix of the Research Analysis Platform."""
    return {normalize_header(name.rpartition(".")[2]): name for name in table.columns[:20]}


def open_long_export(table: TableReader, request: ReadRequest) -> AssayReader:
    """Pivot the export. Each chunk is reduced to indices and values, since it has 10^8 rows."""
    columns, notes = find_columns(table), list(table.notes)
    used = [columns[key] for key in ("eid", "insindex", "proteinid", "result") if key in columns]
    samples: dict[str, int] = {}
    proteins: dict[str, int] = {}
    parts = []
    for _, band in table.iter_bands(used):
        visits = to_text(band[columns["insindex"]]) if "insindex" in columns else "0"
        rows = _encode(to_text(band[columns["eid"]]) + "_" + visits, samples)
        results = parse_values(band[[columns["result"]]], table, notes)[:, 0]
        parts.append((rows, _encode(to_text(band[columns["proteinid"]]), proteins), results))
    values = np.full((len(samples), len(proteins)), np.nan, np.float32)
    is_filled = np.zeros(values.shape, bool)
    for rows, protein_indices, results in parts:
        values[rows, protein_indices], is_filled[rows, protein_indices] = results, True
    if is_filled.sum() < sum(len(rows) for rows, _, _ in parts):
        raise TnflError(
            f"{table.name} has several results for one eid, ins_index and protein_id. Keep one."
        )
    metadata = pd.DataFrame([key.rsplit("_", 1) for key in samples], columns=["eid", "ins_index"])
    if metadata["eid"].duplicated().any():
        metadata = metadata.assign(sample_id=list(samples), subject_id=metadata["eid"])
    notes.append(TnflError(f"The features of {table.name} are named by their protein_id."))
    measured = open_frame(table.name, pd.DataFrame(values, columns=list(proteins)))
    return replace(
        open_sample_rows(replace(measured, inferred=table.inferred, notes=notes), measured.columns),
        layout="a long UK Biobank export",
        sample_metadata=open_frame(table.name, metadata),
        value_type="npx",
        unused_columns={
            name: "not part of the export; pass it in --samples"
            for name in table.columns
            if name not in used
        },
    )


def _encode(keys: pd.Series, indices: dict[str, int]) -> np.ndarray:
    """Return the index of each of the `keys`, and add the new ones to `indices`."""
    codes, unique_keys = pd.factorize(keys)
    return np.array([indices.setdefault(key, len(indices)) for key in unique_keys], np.int32)[codes]


READER = Reader(
    TableReader, open_long_export, matches=lambda x: find_columns(x).keys() >= REQUIRED_KEYS
)
