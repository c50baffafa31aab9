"""The loading pipeline: from files to a `Dataset` for every command, and to centers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tnfl_clients.data import leakage
from tnfl_clients.data.column_filters import exclude_coded_columns, select_feature_names
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.genes import exclude_genes
from tnfl_clients.data.identifiers import match_feature_names, normalize_feature_name
from tnfl_clients.data.metadata import SPLIT_SPELLINGS, get_label_headers, get_subject_ids
from tnfl_clients.data.sample_filters import filter_samples
from tnfl_clients.data.source import (
    ROLE_COLUMNS,
    AnnotatedAssay,
    open_annotated_assay,
    pair_sample_sheets,
)
from tnfl_clients.data.splits import SiteDataset, assign_splits, split_by_center
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.data.value_types import PER_MILLION_TYPES, ValueType
from tnfl_clients.data.values import read_values
from tnfl_clients.io.registry import DataSource
from tnfl_clients.io.table import normalize_header
from tnfl_strategies.protocol.errors import TnflError, format_names

MIN_GENE_FRACTION = 0.8
PREPROCESSING_REASON = "Constant, hardly expressed, over 10% missing or beyond a clock's limit."


class SourceFiles(NamedTuple):
    """A data file with its sample sheet. `center` is the name of a file in a directory."""

    center: str | None
    data: DataSource
    samples: DataSource | None


class ExpectedFeatures(NamedTuple):
    """A clock's features and value type. `candidate_count` features were selected from."""

    names: Sequence[str]
    value_type: ValueType
    candidate_count: int


def list_sources(data: DataSource, samples: DataSource | None) -> list[SourceFiles]:
    """Return the files in `data`, each with its sample sheet."""
    return [SourceFiles(name, *pair) for name, pair in pair_sample_sheets(data, samples).items()]


def load_dataset(
    files: SourceFiles,
    config: DataConfig,
    report: ValidationReport,
    *,
    expected: ExpectedFeatures | None = None,
    as_written: bool = False,
    select_samples: Callable[[AnnotatedAssay], pd.DataFrame] | None = None,
) -> tuple[AnnotatedAssay, Dataset]:
    """Read one file: join its metadata, select its features and convert its values.

    Parameters
    ----------
    expected
        Read a clock's features, under the clock's names, instead of selecting features.
    as_written
        Keep the controls and all numeric columns, and change no value.
    select_samples
        Returns the metadata of the samples to read, in their order. Default: all samples.
    """
    expected_names = set(expected.names if expected else ())
    source = open_annotated_assay(*files, config, report, expected_names, as_written)
    metadata = select_samples(source) if select_samples else source.metadata
    if expected:
        source.feature_names = _match_expected_features(source, expected, config)
    elif not as_written:
        select_feature_names(source, config, report)
    value_type = expected.value_type if expected else None
    names = source.feature_names
    return source, read_values(source, metadata, names, report, value_type, config, as_written)


def load_centers(
    data: DataSource, config: DataConfig, seed: int, samples: DataSource | None = None
) -> list[SiteDataset]:
    """Return the centers in `data` with their splits, or raise one error for all problems."""
    report = ValidationReport()
    centers = inspect_centers(data, samples, config, seed, report)
    report.raise_if_errors()
    return centers


def inspect_centers(
    data: DataSource,
    samples: DataSource | None,
    config: DataConfig,
    seed: int,
    report: ValidationReport,
    alone: bool | str = False,
    pooled: bool = False,
) -> list[SiteDataset]:
    """Return the centers that could be read, and record all problems in `report`.

    With `alone`, a table without centers is one center, named `alone` or after the file.
    Centers that will be `pooled` may have any size.
    """
    centers: list[SiteDataset] = []
    absent = {(option, name) for option in ("ignore", "keep") for name in getattr(config, option)}
    for files in list_sources(data, samples):
        with report.collect_errors():
            source, file_centers = _load_training_file(files, config, seed, report, alone)
            centers += file_centers
            absent = {pair for pair in absent if not _has_column(source, *pair)}
    for option, name in sorted(absent) if not report.errors else ():
        condition = ": it must hold numbers or be under suspicion" * (option == "keep")
        report.add_error(f"There is no column {name!r} to {option}{condition}.")
    names = pd.Series([center.name for center in centers], dtype=str)
    if len(duplicates := names[names.str.casefold().duplicated(keep=False)]):
        report.add_error(
            f"A center is spelled in two ways or is in two files: {format_names(duplicates)}."
        )
    if {center.dataset.value_type for center in centers} >= set(PER_MILLION_TYPES):
        report.add_error(
            "Some centers have read counts and others TPM or FPKM, which are divided by gene "
            "length. Provide one type, or set it with --value-type."
        )
    min_size = report.policy.min_cell_size
    small = [c.name for c in centers if c.get_split("train").subject_count < min_size]
    if small and not pooled:
        report.add_error(
            f"Too few rows at {format_names(small)}: a center needs at least {min_size} subjects "
            "in its training rows. Remove it or merge it with another."
        )
    leakage.validate_center_confounding(centers, config, report)
    centers.sort(key=lambda center: center.name)
    _unify_feature_names(centers)
    return centers


def combine_column_roles(
    tables: Iterable[pd.DataFrame], used_features: Collection[str] | None = None
) -> pd.DataFrame:
    """Return the table for columns.csv from the `column_roles` of several centers.

    Features that `used_features`, a clock's features, lacks are marked as unused.
    """
    distinct = [*{id(table): table for table in tables}.values()]
    roles = pd.concat(distinct) if distinct else pd.DataFrame(columns=ROLE_COLUMNS)
    if used_features is not None:
        is_dropped = (roles["role"] == "feature") & ~roles.index.astype(object).isin(used_features)
        roles.loc[is_dropped.to_numpy(), ["role", "reason"]] = "unused", PREPROCESSING_REASON
    return roles.drop_duplicates(ignore_index=True)


def _has_column(source: AnnotatedAssay, option: str, name: str) -> bool:
    """Return whether --ignore or --keep, as `option`, can apply to `name` in this file."""
    names = [*source.assay.features, *source.feature_names]
    if option == "ignore":
        names += source.headers
    else:
        names += [*source.label_columns.values(), *source.subject_candidates, "subject_id"]
        names += [*source.metadata, *source.metadata["sample_id"]]
        names += source.sheet.label_columns.values() if source.sheet else ()
    return normalize_header(name) in map(normalize_header, names)


def _match_expected_features(
    source: AnnotatedAssay, expected: ExpectedFeatures, config: DataConfig
) -> list[str]:
    names = match_feature_names(source.feature_names, source.assay.features, expected.names)
    if expected.value_type not in PER_MILLION_TYPES or not any(names):
        return names
    # A count is meaningful only relative to the sum over all of the sample's genes.
    genes = select_feature_names(source, config, ValidationReport())
    if (gene_count := sum(map(bool, genes))) < MIN_GENE_FRACTION * expected.candidate_count:
        raise TnflError(
            f"The clock scales counts by their sum over {expected.candidate_count} genes, and "
            f"{source.name} has {gene_count}. Give the whole table of counts."
        )
    return [name or gene for name, gene in zip(names, genes, strict=True)]


def _load_training_file(
    files: SourceFiles, config: DataConfig, seed: int, report: ValidationReport, alone: bool | str
) -> tuple[AnnotatedAssay, list[SiteDataset]]:
    """The values are read even if the metadata are invalid, to detect their problems too."""
    is_valid = False

    def select_samples(source: AnnotatedAssay) -> pd.DataFrame:
        nonlocal is_valid
        if alone and "center" not in source.metadata:
            report.add_warning(f"{source.name} has no center column, so it is taken as one center.")
            source.metadata["center"] = Path(source.name).stem if alone is True else alone
        metadata = _validate_metadata(source, config, report)
        is_valid = metadata is not None
        return source.metadata if metadata is None else assign_splits(metadata, seed, report.policy)

    source, dataset = load_dataset(files, config, report, select_samples=select_samples)
    if dataset.features and source.assay.is_user_table:
        exclude_coded_columns(source, dataset, config, report)
    if dataset.features and config.genes:
        exclude_genes(source, config, report)
    report.column_roles.append(column_roles := source.build_column_roles(config))
    remaining = set(source.feature_names)
    if not (features := [name for name in dataset.features if name in remaining]):
        raise TnflError(
            f"There is no column of numbers to learn from in {source.name}. "
            f"{source.assay.empty_reason}"
        )
    if not is_valid:
        return source, []
    if features != dataset.features:
        dataset = replace(dataset, features=features, values=dataset.select_features(features))
    is_rodent = features[len(features) // 2].startswith(("ENSMUSG", "ENSRNOG"))
    if is_rodent and config.target_unit == "years" and dataset.target.max() > 5:
        report.add_warning(
            f"{source.name} has a rodent's genes, and its ages are read as years. See --unit."
        )
    dataset = filter_samples(dataset, source.name, seed, report)
    if source.assay.is_user_table:
        leakage.validate_target_proxies(source, dataset, config, report)
    leakage.validate_subjects(source, dataset, config, report)
    centers = split_by_center(dataset, config)
    return source, [replace(center, column_roles=column_roles) for center in centers]


def _unify_feature_names(centers: list[SiteDataset]) -> None:
    """Rename in place, so that 'hla_dra' in one center's file is the 'HLA-DRA' of another's."""
    panels = {id(center.dataset.features): center for center in centers}
    spellings: dict[str, str] = {}
    for center in panels.values() if len(panels) > 1 else ():
        features = center.dataset.features
        keys = [*map(normalize_feature_name, features)]
        if len(set(keys)) < len(keys):
            return
        renamed = {n: spellings.setdefault(key, n) for key, n in zip(keys, features, strict=True)}
        features[:] = renamed.values()
        center.column_roles.index = center.column_roles.index.map(lambda n, r=renamed: r.get(n, n))


def _validate_metadata(
    source: AnnotatedAssay, config: DataConfig, report: ValidationReport
) -> pd.DataFrame | None:
    """Return the metadata of the samples that can train, or None if they are invalid."""
    metadata, file_name = source.metadata, source.name
    error_count = len(report.errors)
    for label in ("age", "center"):
        if label not in metadata:
            report.add_error(
                f"There is no {get_label_headers(config)[label]!r} column in {file_name}. If it "
                f"has another name, give that with --label {label}=NAME, or give --samples.",
                f"The columns are {format_names(source.assay.sample_metadata.columns, 10)}.",
            )
    if "age" in metadata:
        if (is_missing := metadata["age"].isna()).all():
            report.add_error(f"There are no rows with a value for {config.target} in {file_name}.")
            return None
        if is_missing.any():
            report.add_warning(
                f"{report.policy.format_count(is_missing.sum(), 'rows')} of {file_name} have no "
                f"{config.target} and are excluded.",
                f"See samples {format_names(metadata['sample_id'][is_missing])}.",
            )
            metadata = metadata[~is_missing]
        leakage.validate_target(source, metadata["age"], config, report)

    def reject_samples(is_invalid: pd.Series, problem: str) -> None:
        if is_invalid.any():
            sample_ids = format_names(metadata["sample_id"][is_invalid].unique())
            report.add_error(f"In {file_name}, {problem}.", f"See samples {sample_ids}.")

    metadata = metadata.assign(
        subject_id=get_subject_ids(metadata), center=metadata.get("center", file_name)
    )
    if source.label_columns.get("sample_id", "") == source.label_columns.get("subject_id"):
        # The file's only id names subjects, so their further samples are numbered.
        repeat = metadata.groupby(["center", "sample_id"]).cumcount()
        metadata["sample_id"] += ("#" + (repeat + 1).astype(str)).where(repeat > 0, "")
    reject_samples(metadata["center"] == "", "some rows have no center. Give each one")
    reject_samples(
        metadata.duplicated(["center", "sample_id"]),
        "some sample ids occur twice at a center. Give repeats distinct ids and one subject_id",
    )
    if "split" in metadata:
        metadata["split"] = metadata["split"].map(SPLIT_SPELLINGS)
        reject_samples(metadata["split"].isna(), "the split must be train, validation or test")
        reject_samples(
            metadata.groupby(["center", "subject_id"])["split"].transform("nunique") > 1,
            "some subjects have rows on two sides of the split, which would leak",
        )
    return None if len(report.errors) > error_count else metadata
