"""`tnfl sweep`: the effect of the order of centers."""

import os
from collections import defaultdict
from typing import Any, Unpack

import numpy as np
import pandas as pd

from tnfl_clients.io.registry import DataSource
from tnfl_flower.experiments import robustness
from tnfl_flower.experiments.config import (
    SweepArguments,
)
from tnfl_flower.experiments.runner import Experiment, Tables, run_experiment
from tnfl_flower.experiments.trial import TrialKey
from tnfl_flower.options import validate_arguments
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.trust_file import TrustSource
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress

SERIES_COLUMNS = ["scenario", "method", "backbone", "routes"]


def sweep(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    trust: TrustSource = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[SweepArguments],
) -> Findings:
    """Train along many routes, and evaluate the model after every hop.

    Parameters
    ----------
    data, samples, trust, progress
        As in `train`.
    out : path, optional
        Output directory. A later call with the same directory resumes.
    overwrite : bool, default False
        Whether to discard the runs in `out` instead of resuming.
    **options : SweepArguments
        The other options of `tnfl sweep`. None selects the default.

    Returns
    -------
    Findings
        The tables `summary`, `orders`, `centers`, `forgetting` and `forgetting_by_step`.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or `out` holds another experiment.
    """
    validate_arguments("sweep", options, SweepArguments)
    return run_experiment(
        "sweep", _summarize_trials, data, samples, out, overwrite, trust, progress, options
    )


def _summarize_trials(experiment: Experiment) -> tuple[Tables, pd.DataFrame, float]:
    series = defaultdict(list)
    for key in experiment.results:
        series[key.scenario, *key.spec, key.routes or ""].append(key)
    records: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for labels, keys in series.items():
        for name, rows in _build_rows(experiment, keys).items():
            records[name] += [dict(zip(SERIES_COLUMNS, labels, strict=True)) | row for row in rows]
    tables = {name: pd.DataFrame(rows) for name, rows in records.items() if rows}
    return tables, tables["summary"], float(tables["orders"]["mae"][0])


def _build_rows(experiment: Experiment, keys: list[TrialKey]) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of each table for one scenario, method, backbone and kind of routes."""
    centers = experiment.metadata[keys[0].scenario]["center"].unique().tolist()
    test_counts = (
        experiment.get_test_rows(keys[0].scenario)["center"]
        .value_counts()
        .reindex(centers, fill_value=0)
    )
    orders, forgetting_rows, by_step = [], [], defaultdict(list)
    for number, key in enumerate(keys, 1):
        errors = experiment.results[key].values
        errors_by_hop = robustness.compute_global_errors(errors, test_counts.to_numpy())
        rates = robustness.compute_forgetting(errors, [centers.index(name) for name in key.route])
        for visit_index, later_rates in rates.items():
            forgetting_rows.append(
                {"order": number, "center": key.route[visit_index], "percent": later_rates[-1]}
            )
            for hop, rate in enumerate(later_rates, visit_index + 2):
                by_step[visit_index + 1, hop].append(rate)
        orders.append(
            {
                "order": number,
                "route": ",".join(key.route),
                "mae": errors_by_hop[-1],
                "degradation": robustness.compute_degradation(errors_by_hop)
                if key.route
                else np.nan,
                "forgetting": _compute_median([later_rates[-1] for later_rates in rates.values()]),
                "hops": len(key.route),
                "density": key.density or np.nan,
            }
        )
    final_errors = np.array([experiment.results[key].values[-1] for key in keys])
    ranges = (
        robustness.compute_client_range(final_errors) if len(keys) > 1 else final_errors[0] * np.nan
    )
    order_table = pd.DataFrame(orders)
    summary = {
        "orders": len(keys),
        "mae": order_table["mae"].mean(),
        "lowest": order_table["mae"].min(),
        "highest": order_table["mae"].max(),
        "client_range": _compute_median(ranges),
        "degradation": _compute_median(order_table["degradation"]),
        "forgetting": _compute_median([row["percent"] for row in forgetting_rows]),
    }
    return {
        "summary": [summary],
        "orders": orders,
        "centers": [
            {
                "center": name,
                "test_rows": test_counts[name],
                "mae": mae,
                "client_range": error_range,
            }
            for name, mae, error_range in zip(centers, final_errors.mean(0), ranges, strict=True)
            if test_counts[name]
        ],
        "forgetting": forgetting_rows,
        "forgetting_by_step": [
            {
                "visited": visit_index,
                "scored": hop,
                "percent": _compute_median(rates),
                "orders": len(rates),
            }
            for (visit_index, hop), rates in sorted(by_step.items())
        ],
    }


def _compute_median(values: Any) -> float:
    defined = np.asarray(values)[~np.isnan(values)]
    return float(np.median(defined)) if len(defined) else np.nan
