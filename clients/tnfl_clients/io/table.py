"""Tables with named columns, independent of the container, and the parsing of their cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from unicodedata import normalize

import numpy as np
import pandas as pd

from tnfl_clients.io.files import validate_shape
from tnfl_strategies.protocol.errors import TnflError, format_names

MISSING_VALUE_TOKENS = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "n.a."]
MISSING_VALUE_TOKENS += ["NaN", "nan", "NAN", "NULL", "null", "None"]
CENSORED_VALUE = (
    r"(?i)(?:[<>≤≥]=?\s*(?:[-+]?[\d.,]+(?:e[-+]?\d+)?\s*%?|[a-z]{2,4})|oor\s*[<>]?"
    r"|b?l?lo[dq]|uloq|bl[dq]|b[dq]l|n\.?d\.?|ndef|not detected|undetermined|filtered)"
)
"""Text that stands for a measurement outside the assay's range, such as `<LOD` or `>500`."""
NUMERIC_KINDS = "fiub"
BLOCK_VALUE_COUNT = 2**22
UNNAMED_PREFIX = "Unnamed: "
type Chunk = tuple[int, pd.DataFrame]
"""The index of the first row, and some consecutive rows of some columns."""
_HEADER_FILLERS = str.maketrans("", "", " _-.")
_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_POINT_NUMBER = re.compile(r"\d*\.\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_DECISIVE_VOTE_COUNT = 500


@dataclass(frozen=True)
class TableReader:
    """A lazily read table.

    Attributes
    ----------
    iter_chunks
        Yields the requested columns in order, one band of rows after another, so that a large
        file is never entirely in memory.
    is_typed
        The container stores column types, so numbers stored as text are meant as text.
    inferred
        The value that was used for each parsing option that had to be inferred.
    """

    name: str
    columns: list[str]
    numeric_columns: frozenset[str]
    iter_chunks: Callable[[Sequence[str]], Iterator[Chunk]]
    decimal_comma: bool = False
    is_typed: bool = False
    inferred: dict[str, str] = field(default_factory=dict)
    notes: list[TnflError] = field(default_factory=list)

    def iter_bands(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Yield consecutive rows with all the columns `names`."""
        for start, chunks in groupby(self.iter_chunks(names), key=itemgetter(0)):
            yield start, pd.concat([chunk for _, chunk in chunks], axis=1)

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        """Return all rows of the columns `names`."""
        bands = [band for _, band in self.iter_bands(names)]
        return pd.concat(bands, ignore_index=True)[list(names)]

    def read_text(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the columns `names` as text, with numbers in the table's decimal mark."""
        columns = self.read(names).items()
        return pd.DataFrame({name: to_text(cells, self.decimal_comma) for name, cells in columns})


def normalize_header(name: str) -> str:
    """Return a key that is equal for spellings such as 'Sample ID' and 'sample_id'."""
    return name.casefold().translate(_HEADER_FILLERS)


def open_frame(name: str, frame: pd.DataFrame, decimal_comma: bool = False) -> TableReader:
    """Wrap `frame`. An index that has a name or holds text becomes the first columns."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    elif pd.api.types.is_string_dtype(frame.index) and f"{UNNAMED_PREFIX}0" not in frame.columns:
        frame = frame.reset_index(names=f"{UNNAMED_PREFIX}0")
    columns = deduplicate_headers(name, [str(column) for column in frame.columns])
    frame = frame.set_axis(columns, axis=1).reset_index(drop=True)

    def iter_chunks(names: Sequence[str]) -> Iterator[Chunk]:
        return ((0, frame[block]) for block in split_columns(names, len(frame)))

    return TableReader(name, columns, find_numeric_columns(frame), iter_chunks, decimal_comma)


def deduplicate_headers(table_name: str, header: Sequence[str]) -> list[str]:
    """Return unique column names, or raise `TnflError` if a repeated name is ambiguous."""
    validate_shape(table_name, 0, len(header))
    names = [normalize("NFC", x.strip()) or f"{UNNAMED_PREFIX}{i}" for i, x in enumerate(header)]
    if len(set(names)) == len(names):
        return names
    # Replicate probes whose suffix was removed get one back, so that they are averaged later.
    # GEO's tables repeat 'Detection Pval' after each sample.
    counts: Counter[str] = Counter()
    for index, name in enumerate(names):
        counts[name] += 1
        if counts[name] > 1 and name.lower().startswith(("cg", "ch.", "detection")):
            names[index] = f"{name}_TC{counts[name]:02}"
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise TnflError(
            f"In {table_name}, several columns have one name. Rename them, or pass --header-row "
            "if the header is in another row.",
            f"See {format_names(duplicates)}.",
        )
    return names


def split_columns(
    names: Sequence[str], row_count: int, value_count: int = BLOCK_VALUE_COUNT
) -> list[list[str]]:
    """Split `names` into blocks of about `value_count` cells."""
    step = max(1, value_count // max(1, row_count))
    return [list(names[start : start + step]) for start in range(0, len(names), step)]


def find_numeric_columns(frame: pd.DataFrame) -> frozenset[str]:
    """Return the columns whose dtype is a real number or a boolean."""
    return frozenset(name for name, dtype in frame.dtypes.items() if dtype.kind in NUMERIC_KINDS)


def to_text(cells: pd.Series, decimal_comma: bool = False) -> pd.Series:
    """Return stripped NFC strings, with "" for a missing value."""
    if cells.dtype.kind == "f":
        # Codes such as 1 and 2 turn into floats beside a missing value.
        cells = cells.astype("string").str.removesuffix(".0")
        cells = cells.str.replace(".", ",") if decimal_comma else cells
    elif decimal_comma and cells.dtype == object:
        cells = cells.mask(cells.map(type) == float, cells.astype("string").str.replace(".", ","))  # noqa: E721
    text = cells.astype("string").fillna("").str.strip().astype(str)
    # macOS writes an accent as a letter and a combining mark.
    return text if text.str.isascii().all() else text.str.normalize("NFC")


def parse_numbers(cells: pd.Series, decimal_comma: bool = False) -> tuple[pd.Series, pd.Series]:
    """Return the cells as floats, and the cells that hold other text.

    Thousands separators and a percent sign are removed. TRUE and FALSE become 1 and 0.
    """
    text = to_text(cells, decimal_comma)
    standard = text.str.translate(_SWAP_MARKS) if decimal_comma else text
    numbers = pd.to_numeric(standard, errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    is_unparsed = np.isnan(numbers) & ~text.isin(MISSING_VALUE_TOKENS).to_numpy()
    if is_unparsed.any():
        rest = standard[is_unparsed].str.replace("\N{MINUS SIGN}", "-")
        rest = rest.str.removesuffix("%").str.strip().str.lower()
        mark = f"[,{_GROUP_SEPARATORS}]"
        is_grouped = rest.str.fullmatch(rf"[-+]?[1-9]\d?\d?({mark}\d\d\d?)*{mark}\d{{3}}(\.\d*)?")
        rest = rest.mask(is_grouped, rest.str.replace(mark, "", regex=True))
        rest = rest.replace({"true": "1", "false": "0"})
        numbers[is_unparsed] = pd.to_numeric(rest, errors="coerce").to_numpy(float, na_value=np.nan)
    return pd.Series(numbers, cells.index, name=cells.name), text[is_unparsed & np.isnan(numbers)]


def infer_decimal_mark(table_name: str, rows: Iterable[Sequence[str]], separator: str) -> str:
    """Return "." or ",", whichever more cells of `rows` can only be read with.

    A cell such as 1,015 fits both. If there are only such cells, the mark separates thousands
    when many plain integers share their columns. Where that contradicts the convention of the
    field `separator`, `TnflError` is raised.
    """
    votes: Counter[str] = Counter()
    integer_counts: Counter[int] = Counter()
    ambiguous_counts: Counter[int] = Counter()
    examples: dict[str, str] = {}
    for row in rows:
        for index, cell in enumerate(row[:1000]):
            cell = cell.strip("+-\N{MINUS SIGN}% ")
            if cell.isdecimal():
                integer_counts[index] += cell != "0"
            elif match := _AMBIGUOUS_NUMBER.fullmatch(cell):
                ambiguous_counts[index] += 1
                examples.setdefault(match[1], cell)
            elif _POINT_NUMBER.fullmatch(cell):
                votes["."] += 1
            elif _POINT_NUMBER.fullmatch(cell.translate(_SWAP_MARKS)):
                votes[","] += 1
        if votes.total() >= _DECISIVE_VOTE_COUNT:
            break
    conventional_mark = "," if separator == ";" else "."
    if votes:
        return max(".,", key=votes.__getitem__)
    if not examples or (separator == "," and "," not in examples):
        return conventional_mark
    mark, example = min(examples.items())
    integer_count = sum(integer_counts[index] for index in ambiguous_counts)
    if 3 * integer_count >= ambiguous_counts.total():
        if len(examples) == 1 and mark != conventional_mark:
            return conventional_mark
    elif len(examples) == 1 and mark in (".", conventional_mark):
        return mark
    raise TnflError(
        f"In {table_name}, {mark!r} could be the decimal mark or a thousands separator. Pass "
        "--decimal point or --decimal comma, or save the file without thousands separators.",
        f"See {example!r}.",
    )
