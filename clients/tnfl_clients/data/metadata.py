"""Sample metadata: the label columns of a table, found by header and normalized."""

from collections.abc import Callable
from typing import get_args

import pandas as pd

from tnfl_clients.data.config import DataConfig, Label
from tnfl_clients.data.identifiers import normalize_label_header, parse_biobank_field
from tnfl_clients.data.units import AGE_HEADER, parse_ages, parse_number_column
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.table import (
    MISSING_VALUE_TOKENS,
    UNNAMED_PREFIX,
    TableReader,
    normalize_header,
)
from tnfl_strategies.protocol.errors import format_names

SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SEX_SPELLINGS = {
    **dict.fromkeys(["f", "w", "woman"], "female"),
    **dict.fromkeys(["m", "man"], "male"),
    **dict.fromkeys(["u", "unknown"], ""),
}
BOOLEAN_SPELLINGS = {
    **dict.fromkeys(["1", "true", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "no", "n"], False),
}
EXTRA_PREFIX = "extra:"
ROW_NAMES_HEADER = f"{UNNAMED_PREFIX}0"
AGE_UNIT_HEADERS = ("ageunit", "ageunits")
_SUBJECTS = ("subject", "subj", "participant", "person", "patient", "individual", "donor", "animal")
LABEL_ALIASES = {
    "sample_id": ["sample", "samplename", "geoaccession", "id", "eid"],
    "center": ["centre", "site", "study"],
    "subject_id": [
        *(noun + end for noun in _SUBJECTS for end in ("id", "", "no", "nr", "number", "code")),
        *("patid", "pid", "usubjid", "iid"),
    ],
    "sex": ["gender", "female", "male"],
}
"""Normalized headers that stand for an absent label, in order of priority."""
BIOBANK_LABELS = {"p21003_i0_a0": "age", "p54_i0_a0": "center", "p31_i0_a0": "sex"}


def get_label_headers(config: DataConfig) -> dict[str, str]:
    """Return the configured header of each label."""
    headers: dict[str, str] = {label: config.labels.get(label, label) for label in get_args(Label)}
    return headers if config.predicts_age else headers | {"age": config.target}


def build_label_predicate(config: DataConfig) -> Callable[[str], bool]:
    """Return a function that tests whether a header names a label, and so never a feature."""
    headers = (*get_args(Label), *get_label_headers(config).values(), *config.extra)
    keys = set(map(normalize_label_header, headers)).union(*LABEL_ALIASES.values())
    return lambda header: (
        (key := normalize_label_header(header)) in keys or bool(AGE_HEADER.fullmatch(key))
    )


def resolve_label(name: str) -> str:
    """Return the standard or extra label for a column that the user names."""
    labels = {normalize_header(label): label for label in get_args(Label)}
    return labels.get(normalize_header(name), EXTRA_PREFIX + normalize_header(name))


def is_biobank_export(table: TableReader) -> bool:
    """Return whether `table` has UK Biobank's participant id, so that 'p34' is a field."""
    return any(normalize_label_header(h) == "eid" for h in table.columns if h.endswith("eid"))


def find_label_columns(
    table: TableReader, config: DataConfig, report: ValidationReport
) -> dict[str, str]:
    """Return the header of each label that `table` has."""
    ignored = set(map(normalize_label_header, config.ignore))
    headers = filter(build_label_predicate(config), table.columns)
    keys = {h: key for h in headers if (key := normalize_label_header(h)) not in ignored}
    configured = {
        label: normalize_label_header(header) for label, header in get_label_headers(config).items()
    }
    unassigned = {header: key for header, key in keys.items() if key not in configured.values()}
    biobank_labels = {
        BIOBANK_LABELS.get(parse_biobank_field(header)): header
        for header in (table.columns if is_biobank_export(table) else ())
        if normalize_label_header(header) not in {*ignored, *configured.values()}
    }
    label_columns = {}
    for label, expected_key in configured.items():
        matches = [header for header, key in keys.items() if key == expected_key]
        if not matches and expected_key == normalize_header(label):
            aliases = LABEL_ALIASES.get(label, [])
            matches = [h for alias in aliases for h, key in unassigned.items() if key == alias][:1]
            if label == "age":
                matches = [h for h, key in unassigned.items() if AGE_HEADER.fullmatch(key)]
            if not matches and label in biobank_labels:
                matches = [biobank_labels[label]]
        if len(matches) > 1:
            report.add_error(
                f"In {table.name}, {format_names(matches)} could each be {label}. "
                f"Choose one with --label {label}=NAME."
            )
        if matches:
            label_columns[label] = matches[0]
    for name in config.extra:
        matches = [header for header, key in keys.items() if key == normalize_label_header(name)]
        if matches and resolve_label(name).startswith(EXTRA_PREFIX):
            label_columns[resolve_label(name)] = matches[0]
    if ROW_NAMES_HEADER in table.columns:
        label_columns.setdefault("sample_id", ROW_NAMES_HEADER)
    return label_columns


def read_metadata(
    table: TableReader,
    label_columns: dict[str, str],
    config: DataConfig,
    report: ValidationReport,
    center: str | None,
) -> pd.DataFrame:
    """Return one column for each label: the target as numbers, the others as text.

    `center`, from the file's name, has priority over an alias such as 'site'.
    """
    label_columns, configured = dict(label_columns), get_label_headers(config)
    for label, header in [*label_columns.items()]:
        is_alias = normalize_header(header) != normalize_header(configured.get(label, header))
        if is_alias and label == "center" and center:
            del label_columns[label]
        elif is_alias and UNNAMED_PREFIX not in header:
            report.add_warning(f"Column {header!r} of {table.name} is taken as {label}.")
    cells = table.read_text(sorted(set(label_columns.values())) or table.columns[:1])
    metadata = pd.DataFrame({label: cells[h] for label, h in label_columns.items()}, cells.index)
    for label in {"subject_id", "sex", "tissue"} & set(metadata):
        metadata[label] = metadata[label].mask(metadata[label].isin(MISSING_VALUE_TOKENS), "")
    for label in {"sex", "tissue", "split"} & set(metadata):
        metadata[label] = metadata[label].str.casefold().str.removesuffix(".")
    if "sex" in metadata:
        metadata["sex"] = _parse_sexes(metadata["sex"], normalize_header(label_columns["sex"]))
        if metadata["sex"].str.isdecimal().any():
            report.add_warning(
                f"In {table.name}, sex is a number. It must mean the same in every file."
            )
    if "age" in metadata:
        header = label_columns["age"]
        metadata["age"] = _parse_targets(metadata["age"], header, table, config, report)
    return metadata


def get_subject_ids(metadata: pd.DataFrame) -> pd.Series:
    """Return each sample's subject id, which defaults to its sample id."""
    subject_ids = metadata.get("subject_id", metadata["sample_id"]).fillna("")
    return subject_ids.mask(subject_ids == "", metadata["sample_id"])


def _parse_targets(
    cells: pd.Series, header: str, table: TableReader, config: DataConfig, report: ValidationReport
) -> pd.Series:
    if config.predicts_age:
        if units := [h for h in table.columns[:200] if normalize_header(h) in AGE_UNIT_HEADERS]:
            with_unit = (cells + " " + table.read_text(units[:1])[units[0]]).str.strip()
            cells = with_unit.where(cells.str.fullmatch(r"-?[\d.,]+"), cells)
        unit = config.target_unit
        return parse_ages(cells, header, table.name, unit, table.decimal_comma, report)
    targets, texts = parse_number_column(cells, table.decimal_comma)
    if len(texts):
        report.add_error(
            f"Column {header!r} of {table.name} must hold plain numbers.",
            f"It holds {format_names(texts.unique())}.",
        )
    return targets


def _parse_sexes(cells: pd.Series, header: str) -> pd.Series:
    """Numbers under 'sex' stay codes: only a header such as 'female' defines what 1 means."""
    if header not in ("female", "male"):
        return cells.replace(SEX_SPELLINGS)
    opposite = "male" if header == "female" else "female"
    return cells.replace(
        {cell: header if is_true else opposite for cell, is_true in BOOLEAN_SPELLINGS.items()}
    )
