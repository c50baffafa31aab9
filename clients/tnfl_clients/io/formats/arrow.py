"""Parquet files, read in blocks of columns, and Feather files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from tnfl_clients.io.files import DataFile, translate_read_errors, validate_shape
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import (
    UNNAMED_PREFIX,
    Chunk,
    TableReader,
    deduplicate_headers,
    open_frame,
    split_columns,
)

CHUNK_VALUE_COUNT = 2**23
MAX_FOOTER_BYTES = 2**30
"""The column names of a whole array exceed pyarrow's default limit."""
PANDAS_INDEX = "__index_level_0__"
NUMERIC_TYPE_TESTS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_decimal,
    pa.types.is_boolean,
)


def open_parquet(file: DataFile, request: ReadRequest) -> TableReader:
    """Read the schema of a Parquet file. Columns are read on request."""
    with translate_read_errors(file.name):
        # pq.ParquetFile would index every column's path, which is slow for a whole array.
        parquet = pq.ParquetReader()
        parquet.open(file.get_seekable_source(), thrift_string_size_limit=MAX_FOOTER_BYTES)
        schema, row_count = parquet.schema_arrow, parquet.metadata.num_rows
        types, header = schema.types, schema.names
        if any(map(pa.types.is_nested, set(types))):
            raise ValueError("It has nested columns. Flatten or remove them.")
    validate_shape(file.name, row_count, len(header))
    if PANDAS_INDEX in header:
        index = header.index(PANDAS_INDEX)
        header[index] = "" if pa.types.is_integer(types[index]) else f"{UNNAMED_PREFIX}0"
    columns = deduplicate_headers(file.name, header)
    indices = {name: index for index, name in enumerate(columns)}
    numeric_types = {x for x in set(types) if any(test(x) for test in NUMERIC_TYPE_TESTS)}
    numeric_columns = frozenset(name for name in columns if types[indices[name]] in numeric_types)

    def iter_chunks(names: Sequence[str]) -> Iterator[Chunk]:
        for block in split_columns(names, row_count, CHUNK_VALUE_COUNT):
            with translate_read_errors(file.name):
                table = parquet.read_all([indices[name] for name in block], use_threads=False)
                frame = table.replace_schema_metadata().to_pandas(use_threads=False)
            yield 0, frame.set_axis(block, axis=1)

    return TableReader(file.name, columns, numeric_columns, iter_chunks, is_typed=True)


def open_feather(file: DataFile, request: ReadRequest) -> TableReader:
    """Read a Feather (Arrow IPC) file into memory."""
    with translate_read_errors(file.name):
        table = pa.ipc.open_file(file.read_bytes()).read_all()
        table.validate(full=True)
        return replace(open_frame(file.name, table.to_pandas(use_threads=False)), is_typed=True)


PARQUET_READER = Reader(DataFile, open_parquet, (".parquet", ".pq"))
FEATHER_READER = Reader(DataFile, open_feather, (".feather", ".arrow"))
