"""`tnfl compare`: methods and backbones on the same splits."""

import os
from collections import defaultdict
from typing import Any, Unpack

import numpy as np
import pandas as pd

from tnfl_clients.io.registry import DataSource
from tnfl_flower.experiments.bootstrap import ALL_CENTERS, bootstrap_metrics, summarize_resamples
from tnfl_flower.experiments.config import (
    CompareArguments,
    MethodName,
    MethodSpec,
    Scenario,
)
from tnfl_flower.experiments.runner import Experiment, Tables, run_experiment
from tnfl_flower.options import validate_arguments
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.trust_file import TrustSource
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress

BASELINES: dict[MethodName, tuple[MethodName, ...]] = {
    "default": ("local", "fedavg", "pooled", "default-no-replay"),
    "paper": ("local", "paper-local", "fedavg", "no-replay"),
}
"""Pairs that are compared within each backbone. Every method is also compared with the first."""


def compare(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    trust: TrustSource = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[CompareArguments],
) -> Findings:
    """Evaluate methods and backbones on the same test rows.

    Parameters
    ----------
    data, samples, trust, progress
        As in `train`.
    out : path, optional
        Output directory. A later call with the same directory resumes.
    overwrite : bool, default False
        Whether to discard the runs in `out` instead of resuming.
    **options : CompareArguments
        The other options of `tnfl compare`. None selects the default.

    Returns
    -------
    Findings
        The tables `scores`, `differences` and `new_site`.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or `out` holds another experiment.
    """
    validate_arguments("compare", options, CompareArguments)
    return run_experiment(
        "compare", _summarize_trials, data, samples, out, overwrite, trust, progress, options
    )


def _summarize_trials(experiment: Experiment) -> tuple[Tables, pd.DataFrame, float]:
    parts = [_build_rows(experiment, scenario) for scenario in experiment.config.scenarios]
    rows = {name: [row for part in parts for row in part[name]] for name in parts[0]}
    tables = {name: pd.DataFrame(records) for name, records in rows.items() if records}
    columns = ["scenario", "method", "backbone", "mae", "mae_lower", "mae_upper"]
    summary = tables["scores"].query(f"center == {ALL_CENTERS!r}")[columns]
    if "new_site" in tables:
        new_site = tables["new_site"].query(f"center == {ALL_CENTERS!r}")[columns[:4]]
        summary = summary.merge(new_site.rename(columns={"mae": "new_site_mae"}), how="left")
    key, result = next(iter(experiment.results.items()))
    errors = result.values - experiment.get_test_rows(key.scenario)["age"]
    return tables, summary, float(errors.abs().mean())


def _build_rows(experiment: Experiment, scenario: Scenario) -> dict[str, list[dict[str, Any]]]:
    known_site: dict[MethodSpec, list[np.ndarray]] = defaultdict(list)
    held_out: dict[MethodSpec, list[np.ndarray]] = defaultdict(list)
    for key, result in experiment.results.items():
        if key.scenario == scenario:
            (known_site if key.new_site is None else held_out)[key.spec].append(result.values)
    test_rows, all_rows = experiment.get_test_rows(scenario), experiment.metadata[scenario]

    def build_row(
        rows: pd.DataFrame, center: str, spec: MethodSpec, resamples: np.ndarray, **labels: str
    ) -> dict[str, Any]:
        subjects = rows["subject_id"][(rows["center"] == center) | (center == ALL_CENTERS)]
        row = {"scenario": scenario, "center": center, **spec._asdict(), **labels}
        return row | {"people": subjects.nunique()} | summarize_resamples(resamples)

    scores = bootstrap_metrics(test_rows, known_site, experiment.config.seed)
    predictions = {spec: [np.concatenate(parts)] for spec, parts in held_out.items()}
    new_site = bootstrap_metrics(all_rows, predictions, experiment.config.seed) if held_out else {}
    return {
        "scores": [build_row(test_rows, *key, values) for key, values in scores.items()],
        "differences": [
            build_row(
                test_rows,
                center,
                spec,
                values - scores[center, reference],
                minus_method=reference.method,
                minus_backbone=reference.backbone,
            )
            for (center, spec), values in scores.items()
            for reference in _list_references(spec, list(known_site))
        ],
        "new_site": [build_row(all_rows, *key, values) for key, values in new_site.items()],
    }


def _list_references(spec: MethodSpec, specs: list[MethodSpec]) -> list[MethodSpec]:
    """Return the members of `specs` whose metrics are subtracted from those of `spec`."""
    paired = [
        MethodSpec(name, spec.backbone) for name in BASELINES if spec.method in BASELINES[name]
    ]
    return [other for other in specs if other != spec and other in (specs[0], *paired)]
