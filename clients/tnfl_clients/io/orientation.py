"""Tables without a vendor layout: their orientation, and which columns hold values."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_rows
from tnfl_clients.io.reader import FEATURE_HEADER, FEATURE_ID, ReadRequest
from tnfl_clients.io.sample_columns import (
    FEATURE_ANNOTATION,
    has_known_signature,
    open_column_assay,
)
from tnfl_clients.io.table import (
    CENSORED_VALUE,
    UNNAMED_PREFIX,
    TableReader,
    normalize_header,
    open_frame,
    parse_numbers,
    to_text,
)
from tnfl_strategies.protocol.errors import TnflError, format_names

PROBED_ROW_COUNT = 100
MALFORMED_NUMBER = r"\(\d[\d.,]*\)|[-+]?\d[\d.,]*-?"
"""A number in accounting notation or with the other decimal mark."""


def open_plain_table(table: TableReader, request: ReadRequest) -> AssayReader:
    """Return the assay of `table`, inferring its orientation unless an option sets it."""
    options, is_label = request.options, request.is_label
    orientation = options.orientation
    if not orientation and (options.sample_columns or options.feature_column):
        orientation = "columns"
    if not options.orientation:
        table = replace(table, inferred=table.inferred | {"orientation": "rows"})
    name_column = _find_name_column(table, options.feature_column)
    headers = [name for name in table.columns if name != name_column]
    labels = [normalize_header(name) for name in headers if is_label(name)]
    # A bare 'id' is weak evidence, since vendors also number their features.
    has_sample_rows = set(labels) - {"id"} or _covers_most(headers, request.known_features)
    if orientation == "rows" or (has_sample_rows and not orientation):
        return _open_rows(table, request)

    names = to_text(table.read([name_column])[name_column]).tolist()
    probed_names = names[:PROBED_ROW_COUNT] + names[-PROBED_ROW_COUNT:]
    has_label_rows = name_column not in table.numeric_columns and any(map(is_label, probed_names))
    has_feature_header = FEATURE_HEADER.fullmatch(normalize_header(name_column))
    has_sample_columns = (
        has_label_rows
        or has_feature_header
        or (not labels and has_known_signature(headers[:PROBED_ROW_COUNT]))
        or any(map(FEATURE_ID.match, probed_names))
        or sum(x in request.sheet_cells for x in headers)
        > sum(x in request.sheet_cells for x in names)
        or _covers_most(names, request.known_features)
    )
    if not orientation and (not has_sample_columns or (labels and len(set(names)) < len(names))):
        return _open_rows(table, request)
    if not options.orientation:
        table.inferred["orientation"] = "columns"
    if not options.feature_column and not name_column.startswith(UNNAMED_PREFIX):
        table.inferred["feature_column"] = name_column
    # Under a feature header, genes such as PID and SEX are not metadata unless an age row is there.
    has_age_row = any(normalize_header(x).startswith("age") for x in filter(is_label, probed_names))
    if has_label_rows and not options.sample_columns and (has_age_row or not has_feature_header):
        return _open_transposed(table, name_column, request)
    is_sample = name_column in request.sheet_cells or any("." in name for name in probed_names)
    is_sample &= not has_feature_header
    if name_column in table.numeric_columns and is_sample and not options.feature_column:
        raise TnflError(
            f"{table.name} has samples in columns, but no column of feature names. Name it with "
            "--feature-column, or pass --orientation rows."
        )
    return open_column_assay(table, name_column, names, _find_text_columns(table, headers), request)


def _find_name_column(table: TableReader, feature_column: str) -> str:
    """Return the column that names the rows."""
    if feature_column:
        key = normalize_header(feature_column)
        if not (matches := [name for name in table.columns if normalize_header(name) == key]):
            raise TnflError(
                f"{table.name} has no column {feature_column!r}. Change --feature-column.",
                f"The columns are {format_names(table.columns, 12)}.",
            )
        return feature_column if feature_column in matches else matches[0]
    text = [name for name in table.columns if name not in table.numeric_columns]
    default = (text or table.columns)[0]
    headed = (x for x in table.columns[:3] + text if FEATURE_HEADER.fullmatch(normalize_header(x)))
    if (name := next(headed, default)) == default:
        return name
    # Probe ids in the row names take precedence over a later column of their genes.
    _, chunk = next(table.iter_chunks([default]))
    return (
        default if any(map(FEATURE_ID.match, to_text(chunk[default][:PROBED_ROW_COUNT]))) else name
    )


def _covers_most(names: list[str], known_features: Collection[str]) -> bool:
    return 2 * sum(name in known_features for name in names) > len(known_features)


def _open_rows(table: TableReader, request: ReadRequest) -> AssayReader:
    names = [name for name in table.columns if not request.is_label(name)]
    unnamed = [name for name in names if name.startswith(UNNAMED_PREFIX)]
    unused_columns = dict.fromkeys(unnamed, "no header; give it one to use it")
    unused_columns |= _find_text_columns(table, [x for x in names if x not in unused_columns])
    assay = open_sample_rows(table, [name for name in names if name not in unused_columns])
    return replace(assay, is_user_table=True, unused_columns=unused_columns)


def _find_text_columns(table: TableReader, names: list[str]) -> dict[str, str]:
    """Return the reason for each of the columns `names` that holds no measurements.

    Numbers with a few words among them are measurements. Reading them reports the words.
    """
    reasons = {}
    text = [name for name in names if name not in table.numeric_columns]
    for name, cells in table.read(text).items() if text else ():
        numbers, unparsed = parse_numbers(cells, table.decimal_comma)
        is_word = ~unparsed.str.fullmatch(CENSORED_VALUE)
        if numbers.count():
            is_word &= ~unparsed.str.fullmatch(MALFORMED_NUMBER)
        is_stored_as_text = table.is_typed and cells.dtype != object and unparsed.empty
        if not numbers.count() and not is_word.any():
            reasons[name] = "no value that is present and within the assay's range"
        elif is_word.sum() >= numbers.count():
            reasons[name] = "text; write numbers to use it, or check --decimal"
        elif is_stored_as_text and not to_text(cells).str.contains("[%,]").any():
            reasons[name] = "numbers stored as text; convert it to a numeric type to use it"
    return reasons


def _open_transposed(table: TableReader, name_column: str, request: ReadRequest) -> AssayReader:
    """Transpose, in memory, a table that has rows of metadata among its features."""
    frame = table.read(table.columns)
    frame = frame.set_index(to_text(frame.pop(name_column)).rename(None))
    keys = {name: normalize_header(name) for name in frame if name not in request.sheet_cells}
    annotations = [
        name
        for name, key in keys.items()
        if FEATURE_ANNOTATION.fullmatch(key) or FEATURE_HEADER.fullmatch(key)
    ]
    frame = frame.drop(columns=annotations)
    if frame.empty:
        raise TnflError(f"There are no samples in {table.name}.")
    is_numeric, frame = set(frame.columns) <= table.numeric_columns, frame.T
    if not is_numeric:
        cells = pd.Series(frame.to_numpy(object).ravel(), dtype=object)
        numbers, unparsed = parse_numbers(cells, table.decimal_comma)
        parsed = pd.DataFrame(numbers.to_numpy().reshape(frame.shape), frame.index, frame.columns)
        text_indices = {*(unparsed.index % frame.shape[1])}
        for index, name in enumerate(frame.columns):
            if index in text_indices or request.is_label(name):
                parsed.isetitem(index, frame.iloc[:, index])
        frame = parsed
    frame = frame.reset_index(names=f"{UNNAMED_PREFIX}0")
    transposed = open_frame(table.name, frame, table.decimal_comma)
    assay = _open_rows(replace(transposed, inferred=table.inferred, notes=table.notes), request)
    assay.unused_columns.update(dict.fromkeys(annotations, "annotation of the features"))
    return assay
