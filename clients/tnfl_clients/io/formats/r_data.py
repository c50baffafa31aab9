"""R's serialized data frames and matrices. The files are parsed, and no R code is evaluated."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from tnfl_clients.io.files import DataFile, find_decompressor, translate_read_errors
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import TableReader, open_frame
from tnfl_strategies.protocol.errors import TnflError, format_names


def open_r_data(file: DataFile, request: ReadRequest) -> TableReader:
    """Return the only table of an .rds or .rda file, or the one that `--sheet` names."""
    import rdata  # Slow to import.

    content, object_name = file.read_bytes(), request.options.sheet
    # rdata warns about each R class that it converts to a plain dict or array.
    with translate_read_errors(file.name), warnings.catch_warnings(action="ignore"):
        if find_decompressor(content):
            raise ValueError("It is compressed twice. Decompress it once.")
        parsed = rdata.parser.parse_data(content)
        tables = dict(_iter_tables(rdata.conversion.convert(parsed, default_encoding="utf-8"), ""))
        if not tables:
            raise TnflError(
                f"{file.name} holds no data frame and no matrix with dimnames. In R, save the "
                "values with saveRDS(as.data.frame(x)), after assay(x) for a Bioconductor object."
            )
        if "" not in tables and object_name not in tables and (object_name or len(tables) > 1):
            raise TnflError(
                f"Select an object of {file.name} with --sheet: {format_names(tables, 20)}."
            )
        name = object_name if object_name in tables else next(iter(tables))
        inferred = {"sheet": name} if name and not object_name else {}
        table = open_frame(file.name, tables[name].infer_objects())
        return replace(table, is_typed=True, inferred=inferred)


def _iter_tables(value: Any, name: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the tables in `value`. Those in a list are named as in R: list$element."""
    if isinstance(value, pd.DataFrame):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iter_tables(item, f"{name}${key}" if name else str(key))
    elif len(getattr(value, "dims", ())) == 2 and value.dims[1] in value.coords:
        yield name, value.to_pandas().rename_axis(index=None, columns=None)


READER = Reader(DataFile, open_r_data, (".rds", ".rda", ".rdata"))
