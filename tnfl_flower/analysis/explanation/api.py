"""The function `explain`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.metadata import SPLIT_SPELLINGS, get_subject_ids
from tnfl_clients.hardware import limit_threads
from tnfl_clients.io.options import ReadArguments
from tnfl_clients.io.registry import DataSource
from tnfl_flower.analysis.biology.annotations import FeatureAnnotations
from tnfl_flower.analysis.config import AnnotationConfig, ExplanationConfig, Measure
from tnfl_flower.analysis.explanation.analysis import analyze_clock
from tnfl_flower.analysis.explanation.report import build_page
from tnfl_flower.analysis.explanation.tables import TABLE_NAMES, build_tables
from tnfl_flower.options import list_input_files, validate_arguments
from tnfl_flower.prediction.cohort import load_cohorts
from tnfl_flower.prediction.estimator import CLOCK_FILE, Clock, get_clock_path
from tnfl_flower.provenance import get_package_versions
from tnfl_flower.reporting.findings import Findings, validate_result_paths
from tnfl_flower.reporting.writer import METRICS_FILE
from tnfl_strategies.protocol.base_config import parse_paths
from tnfl_strategies.protocol.configs import HardwareConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress

type FilePath = str | os.PathLike[str]
MIN_SUBJECTS = 3 * MIN_CELL_SIZE


class ExplanationArguments(ReadArguments, total=False):
    """Keyword arguments of `explain`."""

    by: Measure | None
    top: int | None
    young: float | None
    all_rows: bool
    genes: FilePath | None
    gene_sets: FilePath | Sequence[FilePath] | None
    string: FilePath | None
    string_names: FilePath | None
    labels: Mapping[str, str] | Sequence[str] | None
    threads: int | None


def explain(
    clock: Clock | FilePath,
    data: DataSource,
    *,
    samples: DataSource | None = None,
    also: Sequence[Clock | FilePath] | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[ExplanationArguments],
) -> Findings:
    """Rank a clock's features, pairs and groups on a cohort, and test them.

    Parameters
    ----------
    clock : Clock or path
        A clock, its file or its run's directory.
    data : DataFrame or path
        The cohort. If it has a split column, only the test rows are used unless `all_rows`.
    samples : DataFrame or path, optional
        A sample sheet, joined by id.
    also : sequence of Clock or path, optional
        Clocks of other seeds or routes, for the selection frequency `recurs`.
    out : path, optional
        The output directory. Without it nothing is written.
    overwrite : bool
        Whether to replace existing results.
    progress : callable
        Receives each progress line.
    **options
        The other options of `tnfl explain`; see `ExplanationArguments`.

    Returns
    -------
    Findings
        The tables, by the name of their file.

    Raises
    ------
    TnflError
        If an option or a file is invalid, or the clock can score fewer than 15 subjects.
    """
    validate_arguments("explain", options, ExplanationArguments)
    config, hardware = ExplanationConfig.from_options(options), HardwareConfig.from_options(options)
    sources = [clock, *([also] if isinstance(also, Clock) else parse_paths(also or []))]
    paths = [get_clock_path(Path(source)) for source in sources if not isinstance(source, Clock)]
    run_metrics = [path.with_name(METRICS_FILE) for path in paths if path.name == CLOCK_FILE]
    inputs = [data, samples, *list_input_files(options), *run_metrics]
    validate_result_paths(out, TABLE_NAMES, overwrite, inputs)
    model, *others = ((s if isinstance(s, Clock) else Clock.load(s)).model for s in sources)
    schema = model.preprocessor.schema
    if len(schema.features) < 2:
        raise TnflError("An explanation needs a clock with at least 2 features.")
    annotations = FeatureAnnotations(AnnotationConfig.from_options(options), schema.features)

    with limit_threads(hardware.threads):
        dataset, is_test_set = _load_scorable_rows(model, data, samples, options)
        progress(f"{len(dataset)} {'test ' * is_test_set}rows of {dataset.subject_count} subjects")
        datasets = [dataset] * len(others)
        for i, other in enumerate(others):
            try:
                if other.preprocessor.schema.features != schema.features:
                    datasets[i] = _load_scorable_rows(other, data, samples, options)[0]
            except TnflError as error:
                raise TnflError(f"For clock {i + 1} of --also: {error}") from None
        analysis, comparisons = analyze_clock(model, dataset, config, progress), []
        for i, other in enumerate(others):
            progress(f"Other clock {i + 1} of {len(others)}")
            comparisons.append(analyze_clock(other, datasets[i], config, progress, analysis))
    tables = build_tables(analysis, comparisons, config, annotations)
    metrics = config.model_dump() | {
        "command": "explain",
        "target": schema.target,
        "unit": schema.unit,
        "top": config.get_top_count(len(schema.features)),
        "rows": len(dataset),
        "people": dataset.subject_count,
        "test_rows": is_test_set,
        "has_ages": bool(np.isfinite(dataset.metadata.get("age", np.nan)).any()),
        "young": float(f"{analysis.young_limit:.2g}") if config.young is None else config.young,
        "expert": analysis.expert,
        "experts_follow_target": bool(analysis.expert and model.architecture.skip),
        "other_clocks": len(others),
        "libraries": list(annotations.libraries),
        "versions": get_package_versions(),
    }
    columns = ["rank", "feature", "genes", f"{config.by}_rms", f"{config.by}_influence", "recurs"]
    findings = Findings(tables, tables["features"].filter(columns)[:10], metrics, build_page)
    if out is not None:
        findings.save(out, overwrite)
    return findings


def _load_scorable_rows(
    model: ClockModel, data: DataSource, samples: DataSource | None, options: Mapping[str, Any]
) -> tuple[Dataset, bool]:
    """Return the rows that `model` can score, and whether all of them are test rows."""
    features, frames, values, uses_test_rows = model.preprocessor.schema.features, [], [], []
    for dataset, is_scorable in load_cohorts(model, data, samples, options):
        splits = pd.Series(dataset.get_metadata_column("split")).map(SPLIT_SPELLINGS)
        is_test = splits.to_numpy() == "test"
        uses_test_rows.append(is_test.any() and not options.get("all_rows"))
        subset = dataset[np.flatnonzero(is_scorable & (is_test | (not uses_test_rows[-1])))]
        frames.append(subset.metadata.assign(subject_id=get_subject_ids(subset.metadata)))
        values.append(subset.select_features(features))
    metadata = pd.concat(frames, ignore_index=True)
    subjects = metadata.filter(["center", "subject_id"]).fillna("")
    metadata["subject_id"] = subjects.groupby([*subjects]).ngroup()
    dataset = replace(dataset, metadata=metadata, features=features, values=np.concatenate(values))
    if dataset.subject_count < MIN_SUBJECTS:
        raise TnflError(
            f"An explanation needs {MIN_SUBJECTS} subjects that the clock can score."
            + " Pass --all-rows to use more than the test rows." * any(uses_test_rows)
        )
    return dataset, all(uses_test_rows)
