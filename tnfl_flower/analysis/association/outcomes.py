"""Loading of accelerations, with their outcomes and covariates."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tnfl_clients.association import RegressionType
from tnfl_clients.data import sentinels
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.metadata import BOOLEAN_SPELLINGS, SEX_SPELLINGS, get_subject_ids
from tnfl_clients.data.sample_sheet import NoMatchingSamplesError, SampleSheet
from tnfl_clients.data.source import pair_sample_sheets
from tnfl_clients.data.units import DAYS_PER_UNIT, parse_number_column
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.registry import DataSource, open_table
from tnfl_clients.io.table import MISSING_VALUE_TOKENS, normalize_header
from tnfl_flower.analysis.config import AssociationConfig
from tnfl_flower.output import unescape_formulas
from tnfl_flower.training.center_files import find_centers_directory
from tnfl_strategies.protocol.errors import TnflError, format_names

EVENT_SPELLINGS = BOOLEAN_SPELLINGS | {"dead": True, "died": True, "deceased": True, "case": True}
EVENT_SPELLINGS |= {"alive": False, "censored": False, "control": False}
MAX_GROUPS = 20


class ModelDescription(NamedTuple):
    """What was fitted. `clock` is the clock's fingerprint, or "" if the files have none."""

    model: RegressionType
    target: str
    unit: str
    clock: str
    adjusted_for: tuple[str, ...]


class AssociationData(NamedTuple):
    """Aligned inputs of `fit_association`. `outcomes` has a column for each contrast."""

    rows: pd.DataFrame
    outcomes: pd.DataFrame
    covariates: pd.DataFrame
    description: ModelDescription


def load_association_data(
    accelerations: DataSource,
    samples: DataSource | None,
    config: AssociationConfig,
    data_config: DataConfig,
) -> AssociationData:
    """Read the accelerations, join `samples`, and encode the outcome and the covariates."""
    if isinstance(accelerations, str | os.PathLike):
        accelerations = find_centers_directory(Path(accelerations)) or accelerations
    columns = [config.outcome, *filter(None, [config.time]), *config.covariates]
    keys = [key for key in map(normalize_header, columns) if key != "age"]
    if len(set(keys)) < len(keys):
        raise TnflError("The outcome, the time and each covariate must be different columns.")
    metadata, cells = _join_sample_sheets(accelerations, samples, columns, data_config)
    # "None" is a common answer in a questionnaire, and not a missing value.
    cells = cells.mask(cells.isin(set(MISSING_VALUE_TOKENS) - {"None"}))
    target, unit = (_get_single_value(metadata[name], f"{name}s") for name in ("target", "unit"))
    # Each fold of a cross-fitted run is scored by its own clock.
    folds = metadata["fold" if (metadata["fold"] != "").all() else "target"]
    fingerprints = metadata["clock"][metadata["clock"] != ""].groupby(folds)
    clock = "+".join(sorted({_get_single_value(values, "clocks") for _, values in fingerprints}))

    rows = metadata[["center", "subject_id", "age_acceleration"]].copy()
    outcomes, model = _encode_outcome(cells[config.outcome], config)
    if config.time:
        rows["time"] = _parse_numbers(cells[config.time])
        if (rows["time"] < 0).any():
            raise TnflError(f"Column {config.time!r} has negative times. Leave unknown ones empty.")
    covariates = {}
    if config.within_subject:
        model = "change"
        if metadata.groupby(["center", "subject_id"])["file"].nunique().max() > 1:
            raise TnflError(
                "--within-subject needs all samples of a subject in one file, because each file's "
                "accelerations are residuals from a separate line. Predict all visits together."
            )
    else:
        covariates[target] = metadata["target_value"]
        is_age_outcome = normalize_header(config.outcome) == "age"
        if target != "age" and metadata["age"].notna().any() and not is_age_outcome:
            covariates["age"] = metadata["age"]
        if normalize_header(config.outcome) == normalize_header(target):
            raise TnflError(f"--outcome cannot be {target!r}, which is the clock's target.")
    defaults = {*map(normalize_header, covariates)}
    for name in config.covariates:
        if normalize_header(name) not in defaults:
            covariates[name] = _encode_covariate(cells[name])
    description = ModelDescription(model, target, unit, clock, tuple(covariates))
    return AssociationData(rows, outcomes, pd.DataFrame(covariates, rows.index), description)


def _get_single_value(values: pd.Series, noun: str) -> str:
    if len(unique := values.unique()) > 1:
        raise TnflError(f"The accelerations have different {noun}: {format_names(unique)}.")
    return unique[0]


def _read_accelerations(source: DataSource) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """Return the file's name, its metadata and its cells."""
    reader = open_table(source)
    cells = reader.read_text(reader.columns).apply(unescape_formulas)
    if not {"sample_id", "age_acceleration"} <= set(cells):
        raise TnflError(
            f"{reader.name} lacks sample_id or age_acceleration. Pass a run's directory, or the "
            "output of `tnfl predict` for a table with ages."
        )
    numbers = cells.filter(["age", "age_acceleration"]).apply(_parse_numbers)
    metadata = cells.reindex(columns=["target", "unit", "clock", "fold"], fill_value="")
    metadata = metadata.join([cells.filter(["sample_id", "subject_id", "center"]), numbers])
    if "age" not in cells and {"predicted_age", "age_gap"} <= set(cells):
        metadata["age"] = _parse_numbers(cells["predicted_age"]) - _parse_numbers(cells["age_gap"])
    # Release 0.1.0 records no target. A unit that is not a unit of time rules out age.
    has_time_unit = metadata["unit"].isin([*DAYS_PER_UNIT]) | ("unit" not in cells)
    inferred = has_time_unit.map({True: "age", False: "target"})
    target = metadata["target"].mask(metadata["target"] == "", inferred)
    metadata["target"] = target.mask(target.str.casefold() == "age", "age")
    # The column `age` holds the target's value, whatever the target is.
    if len(cells) and (name := metadata["target"].iloc[0]) != "age":
        metadata = metadata.rename(columns={"age": "target_value"})
        cells = cells.drop(columns="age", errors="ignore")
        if "target_value" in metadata and normalize_header(name) not in map(
            normalize_header, cells
        ):
            cells[name] = metadata["target_value"].astype(str)
    return reader.name, metadata.assign(file=reader.name), cells


def _join_sample_sheets(
    accelerations: DataSource, samples: DataSource | None, columns: list[str], config: DataConfig
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the metadata and the cells of `columns`. A sheet for all centers is read once."""
    report, sheets = ValidationReport(), {}
    metadata_parts, cell_parts, join_errors = [], [], []
    for file, source in pair_sample_sheets(accelerations, samples).values():
        name, file_metadata, file_cells = _read_accelerations(file)
        predicts_age = (file_metadata["target"] == "age").all()
        if source is not None and id(source) not in sheets:
            unit = max(file_metadata["unit"], default="") if predicts_age else ""
            sheet_config = config.model_copy(update={"unit": unit})
            sheets[id(source)] = SampleSheet(source, sheet_config, report, columns)
        centers = file_cells.get("center", pd.Series("", file_cells.index))
        for center, cells in file_cells.groupby(centers):
            metadata = file_metadata.loc[cells.index]
            if sheet := sheets.get(id(source)):
                try:
                    labels, joined = sheet.join_metadata(metadata["sample_id"], name, center)
                except NoMatchingSamplesError as error:
                    join_errors.append(error)
                    labels, joined = metadata, sheet.cells[:0].reindex(cells.index)
                metadata, cells = metadata.combine_first(labels), joined.combine_first(cells)
            if (target_column := "age" if predicts_age else "target_value") not in metadata:
                remedy = "Pass ages with --samples." if predicts_age else "It needs age_gap."
                raise TnflError(f"{name} has no {metadata['target'].iloc[0]}. {remedy}")
            if "age" in metadata and "age" not in map(normalize_header, cells):
                cells = cells.assign(age=metadata["age"].astype(str))
            headers = {normalize_header(header): header for header in cells}
            if missing := [c for c in columns if normalize_header(c) not in headers]:
                raise TnflError(
                    f"There is no column {format_names(missing)}. Pass it in --samples."
                )
            metadata = metadata.assign(
                subject_id=get_subject_ids(metadata),
                center=metadata.get("center", Path(name).stem),
                target_value=metadata[target_column],
                age=metadata.get("age", float("nan")),
            )
            metadata_parts.append(metadata)
            cell_parts.append(
                pd.DataFrame({c: cells[headers[normalize_header(c)]] for c in columns})
            )
    if len(join_errors) == len(cell_parts):
        raise join_errors[0] if join_errors else TnflError("The accelerations have no rows.")
    report.raise_if_errors()
    return pd.concat(metadata_parts, ignore_index=True), pd.concat(cell_parts, ignore_index=True)


def _parse_numbers(cells: pd.Series) -> pd.Series:
    numbers, invalid = parse_number_column(cells.fillna(""), decimal_comma=False)
    if len(invalid):
        raise TnflError(
            f"Column {cells.name!r} must be numeric.", f"It has {format_names(invalid.unique())}."
        )
    if sentinels.find_sentinel_values(numbers.to_numpy(float)[None])[0]:
        raise sentinels.build_sentinel_error("the outcomes", [str(cells.name)])
    return numbers


def _encode_covariate(cells: pd.Series) -> pd.Series:
    """Return numbers if most cells are numeric, and categories otherwise."""
    numbers, invalid = parse_number_column(cells.fillna(""), decimal_comma=False)
    if numbers.count() > len(invalid):
        return _parse_numbers(cells)
    return cells.str.casefold().replace(SEX_SPELLINGS).replace("", None)


def _encode_outcome(
    cells: pd.Series, config: AssociationConfig
) -> tuple[pd.DataFrame, RegressionType]:
    """Return one column named "", or with a reference one column for each other group."""
    text = cells.str.casefold().str.removesuffix(".0")
    values = sorted(text.dropna().unique())
    model: RegressionType = "cox" if config.time else "logistic"
    event, reference = config.event.casefold(), config.reference.casefold()
    if reference:
        if reference not in values or not 2 <= len(values) <= MAX_GROUPS:
            raise TnflError(
                f"With --reference, {config.outcome!r} needs 2 to {MAX_GROUPS} groups, one of "
                f"which is {config.reference!r}.",
                f"It has {format_names(values)}.",
            )
        values.remove(reference)
        return pd.DataFrame({v: text.map({reference: 0.0, v: 1.0}) for v in values}), model
    if set(values) <= set(EVENT_SPELLINGS) and event in ("", *values):
        is_event = text.map(EVENT_SPELLINGS) == EVENT_SPELLINGS.get(event, True)
    elif event in values and len(values) == 2:
        is_event = text == event
    # Two codes and a third for unknown, such as 0, 1 and 9, are not a numeric scale.
    elif event or config.time or len(values) <= 3 or _encode_covariate(cells).dtype != float:
        raise TnflError(
            f"The outcome {config.outcome!r} needs exactly two values, of which --event names one, "
            "or --reference for several groups. Leave unknown values empty.",
            f"It has {format_names(values)}.",
        )
    else:
        return _parse_numbers(cells).to_frame(""), "linear"
    return is_event.astype(float).mask(text.isna()).to_frame(""), model
