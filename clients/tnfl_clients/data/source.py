"""One data file joined to its sample sheet, and the role of each of their columns."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.identifiers import SUMMARY_ROW, is_metadata_column, standardize_feature_names
from tnfl_clients.data.metadata import (
    AGE_UNIT_HEADERS,
    EXTRA_PREFIX,
    build_label_predicate,
    find_label_columns,
    read_metadata,
)
from tnfl_clients.data.sample_sheet import SampleSheet, has_row_numbers
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.assay import AssayReader
from tnfl_clients.io.registry import DataSource, list_data_files, open_assay
from tnfl_clients.io.table import UNNAMED_PREFIX, normalize_header
from tnfl_strategies.protocol.errors import TnflError, format_names

ROLE_COLUMNS = ["file", "column", "role", "reason"]
MAX_METADATA_COLUMNS = 50
"""Number of unused columns that are examined for sample ids and subject ids."""


@dataclass
class AnnotatedAssay:
    """An assay with parsed metadata. Its values are not read yet.

    Attributes
    ----------
    metadata
        The labels, indexed by the sample's index in the assay. Controls are excluded.
    feature_names
        The standard name of each feature of the assay, or "" if it is excluded.
    label_columns
        The header of each label in the data file.
    exclusion_reasons
        The reason for each excluded feature, by header.
    sheet_cells
        The sample sheet's cells for the rows of `metadata`.
    subject_candidates
        The columns that were examined as undeclared subject ids.
    """

    assay: AssayReader
    metadata: pd.DataFrame
    feature_names: list[str]
    label_columns: dict[str, str]
    sheet: SampleSheet | None = None
    sheet_cells: pd.DataFrame | None = None
    exclusion_reasons: dict[str, str] = field(default_factory=dict)
    subject_candidates: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.assay.name

    @property
    def headers(self) -> list[str]:
        """The headers of all metadata columns, in the data file and in the sample sheet."""
        sheet_headers = self.sheet.table.columns if self.sheet else []
        return self.assay.sample_metadata.columns + sheet_headers

    def exclude_features(
        self, names: Collection[str], reason: str, report: ValidationReport | None = None
    ) -> None:
        """Exclude features by standard name or header, with a warning if there is a `report`."""
        excluded = []
        for index, header in enumerate(self.assay.features if names else ()):
            if (name := self.feature_names[index]) and (name in names or header in names):
                self.feature_names[index], self.exclusion_reasons[header] = "", reason
                excluded.append(header)
        if excluded and report:
            report.add_warning(
                f"Excluded from {self.name}: {format_names(sorted(excluded))}. {reason}"
            )

    def read_unused_metadata(self) -> pd.DataFrame:
        """Return the text of columns that are neither labels nor features, for `metadata`."""
        table = self.assay.sample_metadata
        pairs = zip(self.assay.features, self.feature_names, strict=True)
        used = {header for header, name in pairs if name} | {*self.label_columns.values()}
        headers = [header for header in table.columns if header not in used][:MAX_METADATA_COLUMNS]
        cells = table.read_text(headers) if headers else pd.DataFrame()
        cells = cells.reindex(self.metadata.index)
        if self.sheet and self.sheet_cells is not None:
            unused = self.sheet_cells.drop(columns=[*self.sheet.label_columns.values()])
            cells = cells.assign(**dict(unused.iloc[:, :MAX_METADATA_COLUMNS].items()))
        return cells.fillna("")

    def build_column_roles(self, config: DataConfig) -> pd.DataFrame:
        """Return the `ROLE_COLUMNS` of every column, indexed by feature name ("" for others).

        With samples in columns, the features are listed instead of the samples.
        """
        assay, pairs = self.assay, zip(self.assay.features, self.feature_names, strict=True)
        label_headers = set(self.label_columns.values())
        features = [(header, name) for header, name in pairs if header not in label_headers]
        ambiguous = "The name is ambiguous or occurs twice. Rename it."
        rows = [
            (header, "feature", "")
            if name
            else (header, "unused", self.exclusion_reasons.get(header, ambiguous))
            for header, name in features
        ]
        if assay.sample_columns:
            # Any other header can contain a sample id, so only its reason is listed.
            rows.append((assay.feature_column, "feature names", ""))
            rows.append(("(sample columns)", "samples", ""))
            reasons = dict.fromkeys(assay.unused_columns.values())
            rows += [("(other columns)", "unused", reason) for reason in reasons]
        else:
            feature_headers = {header for header, _ in features}
            headers = dict.fromkeys([*assay.sample_metadata.columns, *assay.unused_columns])
            headers = {header: None for header in headers if header not in feature_headers}
            rows += _describe_metadata(headers, self.label_columns, assay.unused_columns, config)
        files = [self.name] * len(rows)
        if sheet := self.sheet:
            labels = {k: h for k, h in sheet.label_columns.items() if k != "sample_id"}
            headers = {h: None for h in sheet.table.columns if h not in sheet.join_columns}
            reason = "A sample sheet provides only labels. --label LABEL=COLUMN makes it one."
            rows += [(header, "sample_id", "") for header in sheet.join_columns]
            rows += _describe_metadata(headers, labels, dict.fromkeys(headers, reason), config)
            files += [sheet.table.name] * (len(rows) - len(files))
        names = [name for _, name in features] + [""] * (len(rows) - len(features))
        return pd.DataFrame(rows, names, ROLE_COLUMNS[1:]).assign(file=files)[ROLE_COLUMNS]


def pair_sample_sheets(
    data: DataSource, samples: DataSource | None
) -> dict[str | None, tuple[DataSource, DataSource | None]]:
    """Return each center's file with its sheet: the only one, or the one with the same name."""
    files = list_data_files(data)
    sheets = {} if samples is None else list_data_files(samples)
    if None in sheets or not sheets:
        sheet = sheets.get(None)
        return {
            name: (file, sheet)
            for name, file in files.items()
            if not (isinstance(sheet, Path) and isinstance(file, Path) and name)
            or not sheet.samefile(file)
        }
    if absent := [name or "the data" for name in files if name not in sheets]:
        raise TnflError(f"The directory of sample sheets has no file for {format_names(absent)}.")
    return {name: (file, sheets[name]) for name, file in files.items()}


def open_annotated_assay(
    center: str | None,
    data: DataSource,
    samples: DataSource | None,
    config: DataConfig,
    report: ValidationReport,
    expected_features: Collection[str] = (),
    include_controls: bool = False,
) -> AnnotatedAssay:
    """Open `data` and join `samples`. `center` is the name of a file in a directory."""
    sheet = None if samples is None else SampleSheet(samples, config, report)
    sheet_texts = set(sheet.cells.to_numpy().ravel()) if sheet else set()
    assay = open_assay(data, build_label_predicate(config), sheet_texts, expected_features, config)
    report.inferred_options.setdefault(assay.name, {}).update(assay.inferred)
    if not assay.is_user_table:
        report.add_warning(f"{assay.name} is read as {assay.layout}.")
    label_columns = find_label_columns(assay.sample_metadata, config, report)
    metadata = read_metadata(assay.sample_metadata, label_columns, config, report, center)
    names = standardize_feature_names(assay.features, assay.name, report)
    source = AnnotatedAssay(assay, metadata, names, label_columns, sheet)
    _assign_sample_ids(source, config, report)
    if not include_controls:
        controls = set(assay.control_sample_indices) | {
            index
            for index in assay.suspected_control_indices
            if (name := metadata["sample_id"][index]) not in sheet_texts
            and not config.is_kept(name, label_columns.get("sample_id", ""))
            and not ("age" in metadata and pd.notna(metadata["age"][index]))
        }
        _exclude_controls(source, sorted(controls), config, report)
    if not len(source.metadata):
        suffix = ", only controls" * bool(len(metadata))
        raise TnflError(f"There are no samples in {assay.name}{suffix}.")
    if sheet is not None:
        _join_sample_sheet(source, sheet, center, report)
    source.exclude_features(set(label_columns.values()) if assay.is_user_table else (), "")
    for label in sorted(set(config.labels) - {*source.metadata} - {"sample_id"}):
        report.add_error(f"There is no column {config.labels[label]!r} in {assay.name}.")
    if center is not None and "center" not in source.metadata:
        source.metadata["center"] = center
    return source


def _assign_sample_ids(
    source: AnnotatedAssay, config: DataConfig, report: ValidationReport
) -> None:
    """Without a sample id column, use the file's only id, or else row numbers."""
    table, sheet = source.assay.sample_metadata, source.sheet
    header = source.label_columns.get("sample_id", "")
    requested = config.labels.get("sample_id")
    if requested and not header and not (sheet and "sample_id" in sheet.label_columns):
        report.add_error(f"There is no column {requested!r} in {source.name}.")
    if header and not has_row_numbers(source.metadata["sample_id"].rename(header)):
        return
    id_column = (sheet.find_shared_column(table) if sheet else "") or _find_id_column(
        source, config
    )
    if id_column:
        source.label_columns["sample_id"] = id_column
        source.metadata["sample_id"] = table.read_text([id_column])[id_column]
    elif not header:
        source.metadata["sample_id"] = source.metadata.index.astype(str)
    if sheet and not (id_column and source.metadata["sample_id"].is_unique):
        raise TnflError(
            f"{table.name} has no sample ids by which to join {sheet.table.name}, and row numbers "
            "are none. Name their column with --label sample_id=NAME."
        )


def _find_id_column(source: AnnotatedAssay, config: DataConfig) -> str:
    """Return the first column of unique ids, or else the subject id column, or else ""."""
    table, subject_column = source.assay.sample_metadata, source.label_columns.get("subject_id", "")
    used = {*source.label_columns.values(), *source.assay.features}
    ignored = set(map(normalize_header, config.ignore))
    headers = [subject_column] * bool(subject_column) + [
        header
        for header in table.columns
        if UNNAMED_PREFIX not in header
        and normalize_header(header) not in ignored
        and not config.is_kept(header)
        and (
            (header not in used and header not in table.numeric_columns)
            or (header.casefold().endswith("id") and is_metadata_column(header))
        )
    ][:MAX_METADATA_COLUMNS]
    for header, ids in table.read_text(list(dict.fromkeys(headers))).items() if headers else ():
        is_number_or_date = ids.str.fullmatch(r"|[<>-]?\d*[.,]\d+%?|\d+[-/.]\d+[-/.]\d+( .*)?")
        if ids.is_unique and not is_number_or_date.any():
            return str(header)
    return subject_column if subject_column and source.metadata["subject_id"].all() else ""


def _exclude_controls(
    source: AnnotatedAssay, sample_indices: list[int], config: DataConfig, report: ValidationReport
) -> None:
    if sample_indices:
        is_suspected = not set(sample_indices) <= set(source.assay.control_sample_indices)
        remedy = " A sample sheet that lists them, or --keep sample_id, keeps subjects named so."
        report.add_warning(
            f"Control samples in {source.name} are excluded.{remedy * is_suspected}",
            f"They are {format_names(source.metadata['sample_id'][sample_indices].unique())}.",
        )
        source.metadata = source.metadata.drop(index=sample_indices)
    controls = {name for name in source.assay.control_features if not config.is_kept(name)}
    source.exclude_features(controls, "Control assays are no features, unless in --keep.", report)
    summaries = set(filter(SUMMARY_ROW.fullmatch, source.feature_names))
    source.exclude_features(summaries, "Summary rows of STAR and HTSeq are no genes.", report)


def _join_sample_sheet(
    source: AnnotatedAssay, sheet: SampleSheet, center: str | None, report: ValidationReport
) -> None:
    metadata = source.metadata
    labels, source.sheet_cells = sheet.join_metadata(metadata["sample_id"], source.name, center)
    if "age" in metadata and "age" in labels:
        sheet_targets = labels["age"].fillna(metadata["age"])
        differs = ~np.isclose(metadata["age"], sheet_targets, rtol=0.02, atol=1, equal_nan=True)
        if (differs := differs & metadata["age"].notna()).any():
            report.add_error(
                f"{source.name} and its sample sheet give different ages. Remove one of the "
                "columns.",
                f"See samples {format_names(metadata['sample_id'][differs])}.",
            )
    joined = labels.combine_first(metadata)
    source.metadata = joined.fillna(dict.fromkeys(joined.columns.difference(["age"]), ""))


def _describe_metadata(
    headers: Collection[str],
    label_columns: dict[str, str],
    reasons: dict[str, str],
    config: DataConfig,
) -> list[tuple[str, str, str]]:
    """Return (column, role, reason) for each header that is no feature."""
    roles = {
        header: "target" if label == "age" else "extra" if EXTRA_PREFIX in label else label
        for label, header in label_columns.items()
    }
    if config.predicts_age:
        roles |= {h: "age unit" for h in headers if normalize_header(h) in AGE_UNIT_HEADERS}
    ignored = set(map(normalize_header, config.ignore))
    reasons = reasons | {h: "Named in --ignore." for h in headers if normalize_header(h) in ignored}
    default = "Metadata that is not used as a label. --label LABEL=COLUMN makes it one."
    return [
        (header, roles[header], "")
        if header in roles
        else (header, "unused", reasons.get(header, default))
        for header in headers
    ]
