"""`check` and `read`: a center's files as TNFL interprets them. Nothing is sent."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import pandas as pd

from tnfl_clients.data.config import DataArguments, DataConfig
from tnfl_clients.data.loading import (
    PREPROCESSING_REASON,
    combine_column_roles,
    inspect_centers,
    list_sources,
    load_dataset,
)
from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.data.value_types import LIBRARY_SIZE_COLUMN
from tnfl_clients.io.registry import DataSource
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.fitting import fit_preprocessor
from tnfl_clients.preprocessing.scale_checks import MAX_UNIT_CHECK_FEATURES
from tnfl_flower.options import validate_arguments
from tnfl_flower.output import (
    to_escaped_csv,
    validate_not_inputs,
    validate_output_paths,
    write_files,
)
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names

COLUMNS_FILE = "columns.csv"
MAX_LISTED_COLUMNS = 20
VALUE_TYPE_SUFFIXES = {"betas": " as betas", "counts": " as counts per million", "tpm": " as TPM"}


@dataclass(frozen=True, repr=False)
class Checked:
    """The result of `check`. Its messages can name samples, so it must stay at the center.

    Attributes
    ----------
    center_summaries : list of str
        A description of each center.
    notes : list of str
        What was converted or excluded.
    problems : list of str
        The errors that would stop training.
    columns : pandas.DataFrame
        The file, column, role and reason of each column. It names no sample.
    inferred_options : dict
        For each file, the value of each option that was inferred.
    """

    center_summaries: list[str]
    notes: list[str]
    problems: list[str]
    columns: pd.DataFrame = field(default_factory=lambda: combine_column_roles([]), compare=False)
    inferred_options: dict[str, dict[str, str]] = field(default_factory=dict)

    def summary(self) -> str:
        """Return the text that `tnfl check` prints."""
        unused = self.columns[self.columns["role"] == "unused"]
        sections = {
            "Found": self.center_summaries,
            "Inferred options": [
                f"{file_name}: {_format_options(options)}"
                for file_name, options in self.inferred_options.items()
                if options
            ],
            "Inferred or left out": self.notes,
            "Unused columns": [
                f"{file_name}: {format_names(rows['column'], MAX_LISTED_COLUMNS)}. {reason}"
                for (file_name, reason), rows in unused.groupby(["file", "reason"], sort=False)
            ],
            "Problems": self.problems,
        }
        text = "".join(
            f"{title}\n" + "".join(f"  - {line}\n" for line in lines)
            for title, lines in sections.items()
            if lines
        )
        return text + (f"{len(self.problems)} problem(s)." if self.problems else "No problems.")

    __repr__ = summary


def check(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Unpack[DataArguments],
) -> Checked:
    """List every problem that would stop `train` before its first hop, and all inferences.

    Parameters
    ----------
    data : path, DataFrame, AnnData or dict
        One table, or a directory or dict with one table for each center.
    samples : path or DataFrame, optional
        A sample sheet, or a directory of them.
    out : path, optional
        Directory in which to write columns.csv.
    overwrite : bool
        Replace an existing columns.csv.
    **options
        The data options, as for `train`.

    Returns
    -------
    Checked

    Raises
    ------
    TnflError
        If an option is invalid or `out` is not writable. Problems of the data are returned.
    """
    validate_arguments("check", options, DataArguments)
    config, report = DataConfig.from_options(options), ValidationReport()
    outputs = [] if out is None else [Path(out, COLUMNS_FILE)]
    validate_not_inputs(outputs, [data, samples, config.genes])
    validate_output_paths(outputs, overwrite)
    centers: list[SiteDataset] = []
    used_features = None
    with report.collect_errors():
        centers = inspect_centers(data, samples, config, TrainingConfig().seed, report, alone=True)
        used_features = _select_features(centers, config, report)
    columns = combine_column_roles(report.column_roles, used_features)
    if out is not None:
        write_files(Path(out), {COLUMNS_FILE: to_escaped_csv(columns)}, overwrite)
    return Checked(
        [_describe_center(center) for center in centers],
        list(dict.fromkeys(map(str, report.warnings))),
        list(dict.fromkeys(map(str, report.errors))),
        columns,
        report.inferred_options,
    )


def read(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    as_written: bool = False,
    **options: Unpack[DataArguments],
) -> pd.DataFrame:
    """Read data as every command does.

    Parameters
    ----------
    data : path, DataFrame, AnnData or dict
        One table, or a directory or dict with one table for each center.
    samples : path or DataFrame, optional
        A sample sheet, or a directory of them.
    as_written : bool
        Keep the controls and all numeric columns, and change no value.
    **options
        The data options, as for `train`.

    Returns
    -------
    pandas.DataFrame
        One row for each sample: the labels, then the features.

    Raises
    ------
    TnflError
        If an option is invalid or the data cannot be read.
    """
    validate_arguments("read", options, DataArguments)
    config, report, tables = DataConfig.from_options(options), ValidationReport(), []
    for files in list_sources(data, samples):
        _, dataset = load_dataset(files, config, report, as_written=as_written)
        metadata = dataset.metadata.drop(columns=LIBRARY_SIZE_COLUMN, errors="ignore")
        values = pd.DataFrame(dataset.array, metadata.index, dataset.features)
        tables.append(pd.concat([metadata, values], axis=1))
    report.raise_if_errors()
    return pd.concat(tables, ignore_index=True)


def _select_features(
    centers: list[SiteDataset], config: DataConfig, report: ValidationReport
) -> list[str] | None:
    """Run the statistics phase, continuing past a rejected center. Return a clock's features."""
    features = sorted({name for center in centers for name in center.dataset.features})
    statistics, include_logs = FeatureStatistics(), len(features) <= MAX_UNIT_CHECK_FEATURES
    for center in sorted(centers, key=lambda center: -len(center.dataset)):
        try:
            train = center.get_split("train")
            statistics = statistics.accumulate(
                train, features, include_logs, report.policy, config.is_kept
            )
        except TnflError as error:
            report.add_error(f"Center {center.name!r}: {error}")
    # A single center whose subjects all have one age can still train with other centers.
    if not statistics.sums or (len(centers) == 1 and len(set(centers[0].dataset.target)) == 1):
        return None
    used = fit_preprocessor(statistics, features, TrainingConfig(), config).schema.features
    if dropped := sorted(set(features) - set(used)):
        report.add_warning(
            f"{len(dropped)} features are {PREPROCESSING_REASON.lower().rstrip('.')} here: "
            f"{format_names(dropped)}."
        )
    return list(used)


def _format_options(options: dict[str, str]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options.items()
    )


def _describe_center(center: SiteDataset) -> str:
    dataset, config = center.dataset, center.data_config
    targets = f"{dataset.target.min():.4g} to {dataset.target.max():.4g} {config.target_unit}"
    levels = "".join(
        f"; {label} {format_names(sorted(set(dataset.metadata[label])))}"
        for label in ("sex", "tissue")
        if label in dataset.metadata
    )
    return (
        f"{center.name}: {len(dataset)} samples of {dataset.subject_count} subjects; "
        f"{config.target} {targets.strip()}; {len(dataset.features)} features"
        f"{VALUE_TYPE_SUFFIXES.get(dataset.value_type, '')}{levels}."
    )
