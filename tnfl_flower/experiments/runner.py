"""Planning, running and saving the trials of `compare` and `sweep`."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.loading import load_centers
from tnfl_clients.data.splits import SPLITS, concatenate_centers
from tnfl_clients.hardware import resolve_device
from tnfl_clients.io.registry import DataSource
from tnfl_flower.experiments import trial_store
from tnfl_flower.experiments.config import (
    ComparisonConfig,
    ExperimentConfig,
    RouteKind,
    Scenario,
    WorkerConfig,
)
from tnfl_flower.experiments.report import build_page
from tnfl_flower.experiments.scenarios import build_scenario
from tnfl_flower.experiments.trial import Command, Trial, TrialKey, TrialResult
from tnfl_flower.experiments.workers import run_trials
from tnfl_flower.options import list_input_files
from tnfl_flower.output import validate_output_paths
from tnfl_flower.prediction.estimator import CLOCK_FILE, Clock
from tnfl_flower.reporting.findings import Findings, validate_result_paths
from tnfl_flower.trust_file import Edges, TrustSource, read_trust
from tnfl_strategies import route_sampling, routing
from tnfl_strategies.protocol.configs import DEFAULT_MAX_AUC, HardwareConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.progress import ProgressCallback

TABLE_NAMES: dict[Command, tuple[str, ...]] = {
    "compare": ("scores", "differences", "new_site"),
    "sweep": ("summary", "orders", "centers", "forgetting", "forgetting_by_step"),
}
PROGRESS_INTERVAL_SECONDS = 5

type Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Experiment:
    """`results` is in the order of the design. `metadata` has each scenario's rows by center."""

    config: ExperimentConfig
    metadata: dict[Scenario, pd.DataFrame]
    results: dict[TrialKey, TrialResult]

    def get_test_rows(self, scenario: Scenario) -> pd.DataFrame:
        """Return the metadata of the test rows."""
        metadata = self.metadata[scenario]
        return metadata[metadata["role"] == SPLITS.index("test")]


def run_experiment(
    command: Command,
    summarize: Callable[[Experiment], tuple[Tables, pd.DataFrame, float]],
    data: DataSource,
    samples: DataSource | None,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    trust: TrustSource,
    progress: ProgressCallback,
    options: Mapping[str, Any],
) -> Findings:
    """Run all missing trials. `summarize` returns the tables, a summary and the first MAE."""
    config = (ComparisonConfig if command == "compare" else ExperimentConfig).from_options(options)
    data_config, workers = DataConfig.from_options(options), WorkerConfig.from_options(options)
    hardware, edges = HardwareConfig.from_options(options), read_trust(trust)
    if not workers.cluster:
        resolve_device(hardware)
    with nullcontext() if out is None else trial_store.lock_output_directory(Path(out)):
        path = None if out is None else trial_store.get_store_path(Path(out), command)
        is_resuming = path is not None and not overwrite and path.exists()
        inputs = data, samples, trust, *list_input_files(options)
        validate_result_paths(
            out, TABLE_NAMES[command], overwrite or is_resuming, inputs, CLOCK_FILE
        )
        validate_output_paths([path] if path else [], overwrite=True)

        dataset = concatenate_centers(load_centers(data, data_config, config.seed, samples))
        if not (dataset.metadata["role"] == SPLITS.index("test")).any():
            raise TnflError("An experiment needs test rows, and the split column has none.")
        datasets = {
            name: build_scenario(name, dataset, data_config, config.seed)
            for name in config.scenarios
        }
        keys = [key for item in datasets.items() for key in _plan_trials(config, *item, edges)]
        settings: dict[str, Any] = {"command": command, "data": dataset.compute_digest()}
        settings |= config.model_dump(include={"paper", "seed", "screen", "overrides"})
        settings["max_auc"] = config.max_auc or DEFAULT_MAX_AUC
        store = trial_store.TrialStore(path, settings | data_config.model_dump())
        if is_resuming:
            store.load(keys)
        if keys[0] in store.results and not store.results[keys[0]].clock:
            del store.results[keys[0]]

        configs = {spec: config.build_training_config(spec) for spec in config.method_specs}
        trials = [
            Trial(key, command, configs[key.spec], data_config, hardware.device, key is keys[0])
            for key in keys
            if key not in store.results
        ]
        progress(f"{len(keys)} runs" + f", {len(store.results)} of them done before" * is_resuming)
        last_report_time = time.monotonic()
        with closing(run_trials(trials, datasets, workers)) as finished:
            for trial, result in finished:
                store.add(trial.key, result)
                is_due = time.monotonic() - last_report_time > PROGRESS_INTERVAL_SECONDS
                if is_due or len(store.results) == len(keys):
                    progress(f"  {len(store.results)}/{len(keys)} done")
                    last_report_time = time.monotonic()

        metadata = {name: item.metadata for name, item in datasets.items()}
        experiment = Experiment(config, metadata, {key: store.results[key] for key in keys})
        findings = _build_findings(command, experiment, *summarize(experiment))
        if out is not None:
            findings.save(out, overwrite=True)
    return findings


def _build_findings(
    command: Command, experiment: Experiment, tables: Tables, summary: pd.DataFrame, mae: float
) -> Findings:
    """The clock is the first run's: choosing the best one would use the test rows."""
    first_key, first_result = next(iter(experiment.results.items()))
    clock = Clock(ClockModel.from_bytes(first_result.clock))
    metrics = {
        "mae": mae,
        "route": list(first_key.route),
        "command": command,
        "runs": len(experiment.results),
        "target": clock.model.preprocessor.schema.target,
        "unit": clock.model.preprocessor.schema.unit,
        **experiment.config.model_dump(mode="json"),
        "versions": clock.model.provenance["versions"],
    }
    labels = summary.filter(["scenario", "backbone", "routes"])
    constant_columns = labels.columns[labels.mask(labels == "").nunique() <= 1]
    return Findings(tables, summary.drop(columns=constant_columns), metrics, build_page, clock)


def _plan_trials(
    config: ExperimentConfig, scenario: Scenario, dataset: Dataset, edges: Edges
) -> list[TrialKey]:
    centers = dataset.metadata["center"].unique().tolist()
    if len(centers) < 2:
        raise TnflError("An experiment needs two or more centers. --scenarios skewed creates them.")
    has_sequential_method = any(spec.is_sequential for spec in config.method_specs)
    if (config.routes or edges is not None) and not has_sequential_method:
        raise TnflError("None of these methods is sequential, so they have no routes or --trust.")
    kinds = config.routes or ("permutations" if edges is None else "trust",)
    if ("trust" in kinds) != (edges is not None):
        raise TnflError("--routes trust and a trust graph (--trust) go together.")
    if edges is not None and scenario not in ("natural", "perturbed"):
        raise TnflError(f"The scenario {scenario!r} makes new centers, which --trust cannot name.")
    if isinstance(config, ComparisonConfig) and len(kinds) > 1:
        raise TnflError("compare accepts one value of --routes; sweep accepts several.")
    routes = [
        {"routes": kind, **route._asdict()}
        for kind in kinds
        for route in _sample_routes(kind, centers, edges, config)
    ]
    keys = []
    for spec in config.method_specs:
        variants = routes if spec.is_sequential else [{"route": ()}]
        keys += [TrialKey(scenario=scenario, spec=spec, **variant) for variant in variants]
        if isinstance(config, ComparisonConfig) and spec in config.new_site_specs:
            for held_out in centers:
                route = tuple(dict.fromkeys(c for c in variants[0]["route"] if c != held_out))
                keys.append(TrialKey(scenario=scenario, spec=spec, route=route, new_site=held_out))
    return keys


def _sample_routes(
    kind: RouteKind, centers: list[str], edges: Edges, config: ExperimentConfig
) -> list[route_sampling.SampledRoute]:
    if kind == "trust":
        graph = routing.build_trust_graph(centers, edges)
        return route_sampling.sample_walks(graph, config.orders, config.seed)
    if kind == "permutations":
        return route_sampling.sample_permutations(centers, config.orders, config.seed)
    return route_sampling.sample_random_graph_walks(centers, config.orders, config.seed)
