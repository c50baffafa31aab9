"""A sample sheet, joined to the samples by id and never by position."""

from collections.abc import Collection

import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.identifiers import normalize_label_header, normalize_sample_ids
from tnfl_clients.data.metadata import (
    ROW_NAMES_HEADER,
    build_label_predicate,
    find_label_columns,
    read_metadata,
)
from tnfl_clients.data.units import AGE_HEADER
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.registry import DataSource, open_table
from tnfl_clients.io.table import UNNAMED_PREFIX, TableReader, normalize_header, open_frame
from tnfl_strategies.protocol.errors import TnflError, format_names

MAX_SHEET_COLUMNS = 200
"""Of a wider sheet, such as a whole data table, only labels and requested columns are read."""
SENTRIX_HEADERS = (
    ("sentrixid", "sentrixposition"),
    ("sentrixbarcodea", "sentrixpositiona"),
    ("slide", "array"),
)
"""Pairs of columns that together give the name of an Illumina array."""


class NoMatchingSamplesError(TnflError):
    """The sheet has none of the samples."""


class SampleSheet:
    """The cells of a sample sheet as text, with the header of each of its labels."""

    def __init__(
        self,
        data: DataSource,
        config: DataConfig,
        report: ValidationReport,
        requested_columns: Collection[str] = (),
    ) -> None:
        is_label = build_label_predicate(config)
        requested_keys = set(map(normalize_header, requested_columns))

        def is_required(header: str) -> bool:
            return is_label(header) or normalize_header(header) in requested_keys

        self.table = open_table(data, is_required)
        self.config, self.report = config, report
        self.label_columns = find_label_columns(self.table, config, report)
        self.join_columns: list[str] = []
        headers = self.table.columns
        if len(headers) > MAX_SHEET_COLUMNS:
            headers = [h for h in headers if is_required(h) or h == ROW_NAMES_HEADER]
        self.cells = self.table.read_text(headers or self.table.columns[:1])

    def find_shared_column(self, table: TableReader) -> str:
        """Return a column of `table` with unique ids whose header the sheet also has, or ""."""
        headers = {normalize_label_header(h): h for h in self.cells if UNNAMED_PREFIX not in h}
        for header in table.columns:
            if (key := normalize_label_header(header)) in headers and not AGE_HEADER.fullmatch(key):
                ids = table.read_text([header])[header]
                if ids.is_unique and not ids.str.fullmatch(r"-?\d*\.\d+").any():
                    self.label_columns["sample_id"] = headers[key]
                    self.report.add_warning(
                        f"{table.name} and {self.table.name} are joined by {header!r}."
                    )
                    return header
        return ""

    def join_metadata(
        self, ids: pd.Series, file_name: str, center: str | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the labels and the cells for `ids`, with their index and NaN where unmatched."""
        cells, label_columns = self.cells, dict(self.label_columns)
        # Two centers may use the same id, which a shared sheet distinguishes by its center column.
        if center and "center" in label_columns:
            is_at_center = cells[label_columns["center"]] == center
            cells = cells[is_at_center] if is_at_center.any() else cells
        sheet_ids = self._find_ids(ids, cells.drop_duplicates(), label_columns.pop("sample_id", ""))
        rows = self._match_rows(ids, sheet_ids)
        if len(unmatched := ids.drop(rows.index)):
            count, unused = self.report.policy.format_count, sheet_ids.drop(rows)
            self.report.add_warning(
                f"{count(len(unmatched), 'samples')} of {file_name} are not in {self.table.name}.",
                f"They are {format_names(unmatched)}."
                + f" Only the sheet has {format_names(unused, 3)}." * bool(len(unused)),
            )
        # Only the matched rows are parsed, so that an error in another row has no effect.
        cells = cells.loc[rows].set_axis(rows.index)
        matched = open_frame(self.table.name, cells, self.table.decimal_comma)
        metadata = read_metadata(matched, label_columns, self.config, self.report, center)
        return metadata.set_axis(rows.index).reindex(ids.index), cells.reindex(ids.index)

    def _find_ids(self, ids: pd.Series, cells: pd.DataFrame, id_column: str) -> pd.Series:
        """Return the sheet's column, or pair of Sentrix columns, that matches most of `ids`."""
        keys = set(normalize_sample_ids(ids)) - {""}
        headers = {normalize_header(header): header for header in cells}
        candidates: dict[tuple[str, ...], pd.Series] = {(h,): cells[h] for h in cells}
        for slide, position in SENTRIX_HEADERS:
            if slide in headers and position in headers:
                pair = headers[slide], headers[position]
                candidates[pair] = cells[pair[0]] + "_" + cells[pair[1]]

        def count_matches(columns: tuple[str, ...]) -> int:
            return len(keys & set(normalize_sample_ids(candidates[columns])))

        best: tuple[str, ...] = (id_column,)
        if not id_column or not count_matches(best) or has_row_numbers(self.cells[id_column]):
            if not count_matches(best := max(candidates, key=count_matches)):
                shown = id_column or best[0]
                raise NoMatchingSamplesError(
                    f"No sample of the data is in {self.table.name}.",
                    f"The data have {format_names(ids, 3)}; "
                    f"{shown!r} has {format_names(cells[shown], 3)}.",
                )
            # Small numbers also match unrelated columns, such as the ages.
            is_subject_column = best == (self.label_columns.get("subject_id"),)
            if ids.str.fullmatch(r"\d{1,4}").all() and not is_subject_column:
                raise TnflError(
                    f"Name the ids' column in {self.table.name} with --label sample_id=NAME."
                )
        self.join_columns = list(best)
        return candidates[best]

    def _match_rows(self, ids: pd.Series, sheet_ids: pd.Series) -> pd.Series:
        """Return the sheet's row for each matched id. An exact match has priority."""
        # As objects, since `isin` on Arrow strings converts its argument item by item.
        remaining = ids[~ids.astype(object).isin(sheet_ids.array)].drop_duplicates()
        is_exact = sheet_ids.astype(object).isin(ids.array)
        by_key = remaining.set_axis(normalize_sample_ids(remaining))
        by_key = by_key[~by_key.index.duplicated(keep=False)]
        matched = sheet_ids.mask(~is_exact, normalize_sample_ids(sheet_ids[~is_exact]).map(by_key))
        matched = matched[matched.notna() & (matched != "")]
        if matched.duplicated().any():
            raise TnflError(
                f"In {self.table.name}, some samples have several rows that differ. Keep one each.",
                f"See {format_names(matched[matched.duplicated()].unique())}.",
            )
        return ids.map(dict(zip(matched, matched.index, strict=True))).dropna().astype(int)


def has_row_numbers(ids: pd.Series) -> bool:
    """Return whether `ids` are the row numbers that R and pandas write without a header."""
    if not (str(ids.name).startswith(UNNAMED_PREFIX) and ids.str.isdecimal().all()):
        return False
    return bool(pd.to_numeric(ids).max() <= 10 * len(ids))
