"""Delimited text: the separator, and streaming of the rows."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd

from tnfl_clients.io.files import MAX_LINE_BYTES, DataFile, validate_shape
from tnfl_clients.io.grid import HEAD_ROW_COUNT, Grid, drop_footer, find_header_index
from tnfl_clients.io.options import SEPARATOR_NAMES
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import (
    MISSING_VALUE_TOKENS,
    UNNAMED_PREFIX,
    Chunk,
    TableReader,
    deduplicate_headers,
    find_numeric_columns,
    infer_decimal_mark,
    open_frame,
)
from tnfl_strategies.protocol.errors import TnflError

SEPARATORS = ",;\t|"
COMMENT_PREFIXES = ("# ", "##")
MAX_HEAD_LENGTH = 2**23
DECIMAL_SAMPLE_LENGTH = 2**19
CHUNK_VALUE_COUNT, MIN_CHUNK_ROWS = 2**23, 32
_QUOTED_FIELD = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class TextGrid(Grid):
    """The lines of a text file, split at `separator`."""

    encoding: str
    separator: str

    def open_text(self) -> AbstractContextManager[IO[str]]:
        """Open the decoded file at its start."""
        return self.file.open_text(self.encoding)

    def open_rows(self, header: Sequence[str], start: int, request: ReadRequest) -> TableReader:
        names = deduplicate_headers(self.file.name, header)
        inferred, decimal = dict(self.inferred), request.options.decimal
        if not decimal:
            with self.open_text() as stream:
                lines = _take_lines(islice(stream, start, None), DECIMAL_SAMPLE_LENGTH)
                rows = (split_line(line, self.separator) for line in lines)
                decimal = infer_decimal_mark(self.file.name, rows, self.separator)
            inferred["decimal"] = "comma" if decimal == "," else "point"
        text_columns = [x for x in names if x == f"{UNNAMED_PREFIX}0" or request.is_label(x)]
        chunk_rows = max(CHUNK_VALUE_COUNT // len(names), MIN_CHUNK_ROWS)

        def iter_frames(columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
            with self.open_text() as stream:
                for _ in range(start):
                    stream.readline()
                frames = pd.read_csv(
                    stream,
                    sep=self.separator,
                    names=names,
                    usecols=columns,
                    index_col=False,
                    decimal=decimal,
                    dtype=dict.fromkeys(text_columns, str),
                    keep_default_na=False,
                    na_values=dict.fromkeys(names, MISSING_VALUE_TOKENS)
                    | {name: [""] for name in text_columns},
                    skipinitialspace=True,
                    low_memory=False,
                    chunksize=chunk_rows,
                )
                while (frame := self._read_frame(frames, header, start)) is not None:
                    validate_shape(self.file.name, frame.index[-1] if len(frame) else 0, 0)
                    yield frame

        def iter_chunks(columns: Sequence[str]) -> Iterator[Chunk]:
            for frame in iter_frames(columns if 2 * len(columns) < len(names) else None):
                yield frame.index[0], frame[list(columns)]

        first_frame = next(iter_frames(None))
        is_complete = len(first_frame) < chunk_rows
        if not is_complete or first_frame.iloc[:, -1].isna().any():
            self._validate_field_counts(header, start)
        table = TableReader(self.file.name, names, find_numeric_columns(first_frame), iter_chunks)
        if is_complete:
            frame, notes = drop_footer(self.file.name, first_frame.dropna(how="all"), request)
            table = replace(open_frame(self.file.name, frame), notes=notes)
        return replace(table, decimal_comma=decimal == ",", inferred=inferred)

    def _read_frame(
        self, frames: Iterator[pd.DataFrame], header: Sequence[str], start: int
    ) -> pd.DataFrame | None:
        try:
            # pandas only warns when it truncates a row that is longer than the header.
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                return next(frames, None)
        except pd.errors.ParserError, pd.errors.ParserWarning:
            self._validate_field_counts(header, start)
            raise

    def _validate_field_counts(self, header: Sequence[str], start: int) -> None:
        """Reject ragged rows. pandas pads a short one, which can shift values between columns."""
        separator, is_inside_quotes = self.separator, False
        min_count = max((index for index, name in enumerate(header) if name), default=0)
        with self.open_text() as stream:
            for line_number, line in enumerate(islice(stream, start, None), start + 1):
                if '"' in line:
                    # Usually only the ids are quoted, so the regex skips the rest of the line.
                    end = line.rindex('"') + 1
                    line = _QUOTED_FIELD.sub("x", line[:end]) + line[end:]
                    if '"' in line:
                        is_inside_quotes = not is_inside_quotes
                        continue
                count = line.count(separator)
                if is_inside_quotes or min_count <= count < len(header):
                    continue
                content = line.rstrip(f"{separator} \n")
                is_long = content.count(separator) >= len(header) and separator != " "
                if is_long or (content and 0 < count < min_count):
                    raise TnflError(
                        f"Line {line_number} has {'more' if is_long else 'fewer'} fields than the "
                        f"header of {self.file.name}. Correct the line, or pass --separator or "
                        "--header-row."
                    )


def open_text(path: Path) -> AbstractContextManager[IO[str]]:
    """Open a text file that may be compressed, in its detected encoding."""
    if not path.exists():
        raise TnflError(f"There is no file {path}.")
    file = DataFile(path)
    return file.open_text(file.detect_encoding())


def read_first_lines(path: Path) -> list[str]:
    """Return the first lines of a text file."""
    with open_text(path) as stream:
        return list(_take_lines(islice(stream, HEAD_ROW_COUNT), MAX_HEAD_LENGTH))


def split_line(line: str, separator: str) -> list[str]:
    """Return the stripped fields of one line."""
    if separator not in line and '"' not in line:
        return [line.strip()] if line.strip() else []
    validate_shape("A line", 0, line.count(separator))
    # A wrong candidate for the separator makes one field of a long line, which csv would reject.
    previous_limit = csv.field_size_limit(2 * MAX_LINE_BYTES)
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    finally:
        csv.field_size_limit(previous_limit)
    return [cell.strip() for cell in cells]


def open_text_grid(file: DataFile, request: ReadRequest) -> TextGrid:
    """Infer the encoding and the separator of `file`."""
    options = request.options
    encoding = options.encoding or file.detect_encoding()
    header_row = options.header_row or 0
    with file.open_text(encoding) as stream:
        lines = list(islice(stream, header_row))
        lines += _take_lines(islice(stream, HEAD_ROW_COUNT), MAX_HEAD_LENGTH)
        lines = [
            "" if line.startswith(COMMENT_PREFIXES) and number != header_row else line
            for number, line in enumerate(lines, 1)
        ]
        candidates = options.separator or [s for s in SEPARATORS if any(s in x for x in lines)]
        heads = {s: [split_line(line, s) for line in lines] for s in candidates or " "}

    def score_separator(separator: str) -> tuple[bool, int, int]:
        rows = heads[separator]
        rows = rows[min(header_row, len(rows)) - 1 if header_row else find_header_index(rows) :]
        width = len(rows[0]) if rows else 0
        return width > 1, sum(len(row) - width in (0, 1) for row in rows), width

    separator = max(heads, key=score_separator)
    if not any(map(any, heads[separator])):
        raise TnflError(f"{file.name} is empty.")
    inferred = {} if options.encoding else {"encoding": encoding}
    if not options.separator:
        inferred["separator"] = next(k for k, v in SEPARATOR_NAMES.items() if v == separator)
    return TextGrid(file, heads[separator], inferred, encoding, separator)


def _take_lines(lines: Iterable[str], max_length: int) -> Iterator[str]:
    """Yield at least three lines, and then lines until `max_length` characters are exceeded."""
    length = 0
    for count, line in enumerate(lines, 1):
        yield line
        length += len(line)
        if length > max_length and count >= 3:
            return


TEXT_READER = Reader(
    DataFile,
    open_text_grid,
    (".csv", ".tsv", ".txt", ".tab", ".out", ".counts", ".gct", ".results", ".sf"),
)
