"""`tnfl dann train`: one clock from all studies."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd

from tnfl_clients.data.splits import pool_centers
from tnfl_clients.hardware import limit_threads
from tnfl_clients.io.registry import DataSource
from tnfl_clients.site import Site
from tnfl_flower._flower.grid import InProcessGrid, suppress_flower_logs
from tnfl_flower.experiments.dann.config import DannArguments
from tnfl_flower.experiments.dann.diagnostics import DIAGNOSTIC_TABLES, compute_diagnostics
from tnfl_flower.experiments.dann.report import build_training_page
from tnfl_flower.experiments.dann.run import (
    SELECTED_MODEL,
    DannRun,
    score_predictions,
    tabulate_predictions,
)
from tnfl_flower.prediction.estimator import CLOCK_FILE, Clock
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.training import workflow
from tnfl_strategies.federation import Federation
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress


def dann_train(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    gene_sets: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[DannArguments],
) -> Findings:
    """Train a domain-adversarial clock on the pooled studies, and score it on their test rows.

    Parameters
    ----------
    data : path or DataFrame
        A data file, a directory with one file for each study, or a table.
    samples : path or DataFrame, optional
        A sample sheet, joined by id.
    gene_sets : path or sequence of paths, optional
        GMT files in which the filter's consensus genes are tested for enrichment.
    out : path, optional
        Output directory. With it, an interrupted call resumes when it is repeated.
    overwrite : bool, default False
        Replace existing results in `out`.
    progress : callable, optional
        Receives each progress line.
    **options
        The model, data and hardware options of `tnfl dann train`, as in `DannArguments`.

    Returns
    -------
    Findings
        The `clock`, its test predictions and the diagnostic tables.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or training diverges.
    """
    run = DannRun(
        "dann_train",
        out,
        overwrite,
        progress,
        options,
        data=data,
        samples=samples,
        gene_sets=gene_sets,
    )
    run.validate_outputs(["predictions", *DIAGNOSTIC_TABLES], CLOCK_FILE)
    with suppress_flower_logs(), limit_threads(run.hardware.threads):
        pooled = pool_centers(run.load_studies())
        annotations = run.load_annotations(pooled.dataset.features)
        search = run.fit(pooled.get_split("train"))
        grid = InProcessGrid(Site.create_all([pooled], None, run.hardware))
        federation = Federation.discover_sites(grid)
        clock, _ = workflow.calibrate_and_evaluate(federation, search.build_clock())
        tables, test = compute_diagnostics(search, annotations), pooled.get_split("test")
        scores: dict[str, Any] = {"mae": None}
        if len(test):
            prediction = clock.predict(test)
            tables["predictions"] = tabulate_predictions(test, {SELECTED_MODEL: prediction})
            if (subject_count := test.subject_count) >= MIN_CELL_SIZE:
                scores = score_predictions(test.target, prediction) | {"test_people": subject_count}
    metrics = {name: None if pd.isna(value) else value for name, value in scores.items()}
    metrics |= run.describe_settings() | clock.provenance
    model = {"model": search.selected.name, "features": len(clock.preprocessor.schema.features)}
    summary = pd.DataFrame([model | scores]).dropna(axis=1)
    return run.save_findings(Findings(tables, summary, metrics, build_training_page, Clock(clock)))
