"""Loading of a new cohort for a clock: which values are usable and which rows can be scored."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from tnfl_clients.clock import GLOBAL_MODEL_KEY, ClockModel
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import MAX_ROW_MISSING_FRACTION, TARGET_COLUMN, Dataset
from tnfl_clients.data.loading import ExpectedFeatures, SourceFiles, list_sources, load_dataset
from tnfl_clients.data.source import AnnotatedAssay
from tnfl_clients.data.units import AmbiguousAgeError
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.registry import DataSource
from tnfl_flower.prediction.missing_values import compute_signal_loss, get_missing_mask
from tnfl_flower.prediction.plausibility import check_center_scale, find_implausible_values
from tnfl_strategies.protocol.errors import TnflError, format_names

MAX_SIGNAL_LOSS, MAX_ABSENT_FRACTION = 0.25, 0.5
MAX_ROW_SIGNAL_LOSS = 0.5
MIN_EMPTY_COLUMN_ROWS = 10
MIN_REPORTED_SHIFT = 1.0
ISSUE_COLUMNS = ["file", "sample_id", "feature", "value", "reason"]
IMPUTATION_NOTE = "They are filled with the training mean, and intervals widen."
UNIT_REMEDY = "Check their unit, or pass a column to --keep if its values are correct."
logger = logging.getLogger("tnfl")


class UnusableFeaturesError(TnflError):
    """Too much of a clock is absent or implausible. `issues` lists all affected features."""

    def __init__(self, message: str, issues: pd.DataFrame) -> None:
        super().__init__(message)
        self.issues = issues


class Cohort(NamedTuple):
    """One file's values of a clock's features. `issues` has the columns `ISSUE_COLUMNS`."""

    dataset: Dataset
    is_scorable: np.ndarray
    issues: pd.DataFrame


def load_cohorts(
    model: ClockModel,
    data: DataSource,
    samples: DataSource | None,
    options: Mapping[str, Any] | None,
) -> Iterator[tuple[Dataset, np.ndarray]]:
    """Yield the dataset and the mask of scorable rows of each cohort in `iter_cohorts`."""
    return (cohort[:2] for cohort in iter_cohorts(model, data, samples, options or {}))


def iter_cohorts(
    model: ClockModel, data: DataSource, samples: DataSource | None, options: Mapping[str, Any]
) -> Iterator[Cohort]:
    """Yield one cohort for each file in `data`. `options` may have the fields of `DataConfig`."""
    if not isinstance(data, str | os.PathLike | pd.DataFrame | Mapping) and not hasattr(
        data, "var_names"
    ):
        raise TnflError("A clock matches features by name, so it needs a DataFrame or a file.")
    schema = model.preprocessor.schema
    config = DataConfig.from_options({**options, "target": schema.target, "unit": schema.unit})
    for files in list_sources(data, samples):
        yield _load_cohort(model, files, config)


def _load_cohort(model: ClockModel, files: SourceFiles, config: DataConfig) -> Cohort:
    schema, report = model.preprocessor.schema, ValidationReport()
    expected = ExpectedFeatures(schema.features, schema.value_type, schema.candidate_feature_count)
    source, dataset = load_dataset(files, config, report, expected=expected)
    for error in [error for error in report.errors if isinstance(error, AmbiguousAgeError)]:
        report.errors.remove(error)
        logger.warning("%s Those rows get no age gap.", error)
    report.raise_if_errors()
    is_scorable = _validate_levels(model, dataset.metadata, source.name)
    is_absent = ~pd.Index(schema.features).isin(dataset.features)
    issues = _validate_missing_features(model, is_absent, "absent", source)
    dataset = replace(
        dataset, features=schema.features, values=dataset.select_features(schema.features)
    )
    is_empty = np.isnan(dataset.array).all(0)
    is_required = ~model.preprocessor.tensors["partial"].numpy()
    if len(dataset) >= MIN_EMPTY_COLUMN_ROWS and (is_empty & is_required & ~is_absent).any():
        issues = _validate_missing_features(model, is_empty, "empty", source)
        issues.loc[is_absent[is_empty], "reason"] = "absent"

    is_kept = np.array([*map(config.is_kept, schema.features)])
    is_on_scale, is_implausible = _check_centers(model, dataset, is_kept, source.name)
    rows, columns = np.nonzero(is_implausible)
    sample_ids = dataset.get_metadata_column("sample_id")
    features = np.array(schema.features, object)
    cells = source.name, sample_ids[rows], features[columns], dataset.array[rows, columns]
    implausible = pd.DataFrame(dict(zip(ISSUE_COLUMNS, (*cells, "implausible"), strict=True)))
    issues = pd.concat([issues, implausible], ignore_index=True)
    dataset.array[rows, columns] = np.nan
    is_sparse, is_degraded = _find_incomplete_rows(model, dataset, is_implausible.any(1))
    if len(rows):
        finding = (
            f"In {source.name}, {format_names(features[np.unique(columns)])} are implausible or "
            f"on another scale in {is_implausible.any(1).sum()} of {len(dataset)} samples"
        )
        if is_degraded.all():
            raise UnusableFeaturesError(
                f"{finding}. That is too much to predict from. {UNIT_REMEDY}", issues
            )
        logger.warning(
            "%s (%s). Those values are treated as missing, and intervals widen. %s",
            finding,
            format_names(pd.unique(sample_ids[rows])),
            UNIT_REMEDY,
        )
    for is_withheld, reason in (
        (is_sparse, "mostly missing"),
        (~is_on_scale, "on another scale"),
        (is_degraded, "implausible in features that carry too much of the clock's signal"),
    ):
        if (is_withheld & is_scorable).any():
            names = format_names(sample_ids[is_withheld & is_scorable])
            logger.warning("No age is predicted for %s, whose values are %s.", names, reason)
        is_scorable &= ~is_withheld
    return Cohort(dataset, is_scorable, issues)


def _check_centers(
    model: ClockModel, dataset: Dataset, is_kept: np.ndarray, file_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of rows on the clock's scale, and the mask of their implausible values."""
    is_on_scale, is_implausible = np.ones(len(dataset), bool), np.zeros(dataset.array.shape, bool)
    problems = []
    centers = dataset.metadata.groupby(dataset.get_metadata_column("center")).indices
    for name, rows in centers.items():
        location = f"{file_name} at center {name!r}" if len(centers) > 1 else file_name
        check = check_center_scale(model, dataset[rows], is_kept)
        is_on_scale[rows] = ~check.is_mismatch
        if check.problem:
            problems.append(f"The values in {location} are on another scale: {check.problem}.")
            continue
        if check.shift > MIN_REPORTED_SHIFT:
            logger.warning(
                "The values in %s lie %.1f deviations to one side of the training mean, so its "
                "ages may be biased. Check the base of the logarithm, and the platform.",
                location,
                check.shift,
            )
        rows = rows[~check.is_mismatch]
        is_implausible[rows] = find_implausible_values(model, dataset[rows]) & ~is_kept
    if problems and len(problems) == len(centers):
        raise TnflError(f"{problems[0]} --keep exempts columns whose difference is real.")
    for problem in problems:
        logger.warning("%s", problem)
    return is_on_scale, is_implausible


def _find_incomplete_rows(
    model: ClockModel, dataset: Dataset, has_implausible_value: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are mostly missing, and those that lost too much signal by masking."""
    required_count = int((~model.preprocessor.tensors["partial"]).sum())
    is_sparse, is_degraded = np.zeros((2, len(dataset)), bool)
    centers = dataset.get_metadata_column("center")
    for rows in model.list_row_blocks(len(dataset)):
        is_missing = get_missing_mask(model, dataset[rows])
        is_sparse[rows] = is_missing.sum(1).numpy() > MAX_ROW_MISSING_FRACTION * required_count
        if (is_masked := has_implausible_value[rows]).any():
            loss = compute_signal_loss(model, is_missing[is_masked], centers[rows][is_masked])
            is_degraded[rows][is_masked] = loss > MAX_ROW_SIGNAL_LOSS
    return is_sparse | np.isnan(dataset.array).all(1), is_degraded


def _validate_missing_features(
    model: ClockModel, is_missing: np.ndarray, reason: str, source: AnnotatedAssay
) -> pd.DataFrame:
    """Return the issues for the "absent" or "empty" features, or raise if too much is lost."""
    features = np.array(model.preprocessor.schema.features, object)
    issues = pd.DataFrame({"feature": features[is_missing]})
    issues = issues.assign(file=source.name, reason=reason).reindex(columns=ISSUE_COLUMNS)
    if not is_missing.any():
        return issues
    is_required = ~model.preprocessor.tensors["partial"]
    centers, mask = np.array([*model.models], object), torch.from_numpy(is_missing) & is_required
    loss = max(compute_signal_loss(model, mask.expand(len(centers), -1), centers).max(), 0)
    predicate = "are absent from" if reason == "absent" else "have no value in"
    finding = (
        f"{is_missing.sum()} of the clock's {len(features)} features {predicate} {source.name}, "
        f"and carry {loss:.0%} of its age signal: {format_names(features[is_missing])}."
    )
    pairs = zip(source.assay.features, source.feature_names, strict=True)
    if reason == "absent" and (unmatched := [header for header, name in pairs if not name]):
        finding += f" Features match by name, and the file has {format_names(unmatched)} instead."
    is_mostly_missing = is_missing.all() or mask.sum() > MAX_ABSENT_FRACTION * is_required.sum()
    if is_mostly_missing or loss > MAX_SIGNAL_LOSS:
        raise UnusableFeaturesError(f"{finding} That is too much to predict from.", issues)
    logger.warning("%s %s", finding, IMPUTATION_NOTE)
    return issues


def _validate_levels(model: ClockModel, metadata: pd.DataFrame, file_name: str) -> np.ndarray:
    """Return the mask of rows whose tissue and center the clock has a model for."""
    schema = model.preprocessor.schema
    required = {"tissue": schema.tissues} if "tissue" in schema.levels else {}
    if GLOBAL_MODEL_KEY not in model.models:
        required["center"] = list(model.models)
    is_scorable = np.ones(len(metadata), bool)
    for label, levels in required.items():
        if label not in metadata or not metadata[label].isin(levels).any():
            raise TnflError(
                f"This clock needs a {label} for each row of {file_name}: {format_names(levels)}."
            )
        if not (is_known := metadata[label].isin(levels).to_numpy()).all():
            names = format_names(metadata[label][~is_known].unique())
            logger.warning(
                "No age is predicted where the %s is %s: the clock lacks it.", label, names
            )
        is_scorable &= is_known
    if "sex" in schema.levels:
        sexes = set(metadata.get("sex", [""]))
        if unknown_sexes := sexes - {"", *schema.sexes}:
            raise TnflError(
                f"In {file_name}, sex is {format_names(sorted(unknown_sexes))}, "
                f"but the clock knows {format_names(schema.sexes)}."
            )
        if "" in sexes:
            logger.warning("Rows of %s without a sex are scored between the sexes.", file_name)
    unknown_tissues = sorted(set(metadata.get("tissue", [])) - {"", *schema.tissues})
    if len(schema.tissues) == 1 and unknown_tissues:
        logger.warning(
            "The clock knows %s, not %s.", *map(format_names, (schema.tissues, unknown_tissues))
        )
    low, high = schema.target_range
    if TARGET_COLUMN in metadata and not metadata[TARGET_COLUMN].dropna().between(low, high).all():
        logger.warning("Some ages in %s lie outside the clock's, %g to %g.", file_name, low, high)
    return is_scorable
