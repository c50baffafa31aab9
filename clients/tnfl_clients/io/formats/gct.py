"""GCT matrices of versions 1.2 and 1.3."""

from dataclasses import replace
from itertools import islice

import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_columns
from tnfl_clients.io.delimited import TextGrid, split_line
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError

HEADER_INDEX = 2


def open_gct(grid: TextGrid, request: ReadRequest) -> AssayReader:
    """Return the assay, with the sample metadata of version 1.3."""
    name = grid.file.name
    with grid.open_text() as stream:
        lines = (split_line(line, grid.separator) for line in stream)
        _, dimensions, header = islice(lines, HEADER_INDEX + 1)
        # Version 1.2 has one annotation column and no metadata rows.
        counts = [*map(int, filter(None, dimensions)), 1, 0]
        feature_count, sample_count, annotation_count, metadata_count = counts[:4]
        rows = {row[0]: row[1 + annotation_count :] for row in islice(lines, metadata_count)}
        descriptions = header[: 1 + annotation_count]
        table_request = replace(request, is_label=descriptions.__contains__)
        table = grid.open_rows(header, HEADER_INDEX + 1 + metadata_count, table_request)
        samples = table.columns[1 + annotation_count :]
        metadata = pd.DataFrame(
            {"sample_id": samples} | {k: v for k, v in rows.items() if k != "sample_id"}
        )
    feature_column = request.options.feature_column or table.columns[0]
    descriptions = table.columns[: 1 + annotation_count]
    if feature_column not in descriptions:
        raise TnflError(f"{name} has no column {feature_column!r}. Change --feature-column.")
    features = to_text(table.read([feature_column])[feature_column]).tolist()
    if (len(features), len(samples)) != (feature_count, sample_count):
        raise TnflError(f"{name} does not have the dimensions that its second line states.")
    reason = "annotation of the features; select it with --feature-column"
    return replace(
        open_sample_columns(table, features, {sample: sample for sample in samples}),
        layout="a GCT matrix",
        sample_metadata=open_frame(name, metadata),
        feature_column=feature_column,
        unused_columns={column: reason for column in descriptions if column != feature_column},
    )


READER = Reader(TextGrid, open_gct, matches=lambda grid: grid.head[0][:1] in (["#1.2"], ["#1.3"]))
