"""Stata, SPSS and SAS transport files."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyreadstat

from tnfl_clients.io.files import DataFile, translate_read_errors
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import TableReader, open_frame

PARSERS: dict[str, Callable[..., Any]] = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".xpt": pyreadstat.read_xport,
}


def open_statistical_file(file: DataFile, request: ReadRequest) -> TableReader:
    """Read the file into memory. Values that it declares as missing become NaN.

    Value labels replace the codes of a metadata column in which every code has one, such as sex.
    """
    with translate_read_errors(file.name):
        parse = PARSERS[file.suffix]
        frame, metadata = parse(
            file.get_seekable_source(), encoding=request.options.encoding or None
        )
        for name, labels in metadata.variable_value_labels.items():
            if request.is_label(name) and frame[name].dropna().isin(list(labels)).all():
                frame[name] = frame[name].map(labels)
        return replace(open_frame(file.name, frame.infer_objects()), is_typed=True)


READER = Reader(DataFile, open_statistical_file, tuple(PARSERS))
