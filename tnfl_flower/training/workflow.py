"""The coordinator's run, on every transport: `tnfl_strategies.workflows` with model objects."""

import time
from dataclasses import dataclass, replace

from flwr.app import ArrayRecord

from tnfl_clients.clock import GLOBAL_MODEL_KEY, ClockModel, create_model, load_model
from tnfl_clients.hardware import seed_torch
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.serialization import deserialize_tensors
from tnfl_flower._flower.grid import PollingGrid, SynchronousGrid
from tnfl_flower.prediction.estimator import Clock
from tnfl_flower.provenance import build_provenance
from tnfl_flower.training.result import Result
from tnfl_strategies import workflows
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.messages import BinStatistics, LocalTrainingRequest
from tnfl_strategies.protocol.progress import ProgressCallback
from tnfl_strategies.sequential import HopRecord, SequentialStrategy


@dataclass(frozen=True)
class TrainedModel:
    """A `model` without intervals. `hops` is empty for the baselines."""

    model: ClockModel
    hops: list[HopRecord]
    features_dropped: list[str]


def run_workflow(
    federation: Federation,
    config: RunConfig,
    progress: ProgressCallback,
    pooled: Federation | None = None,
) -> Result:
    """Train, calibrate and score a clock. If given, `pooled` trains instead of `federation`."""
    started_at = time.perf_counter()
    if not isinstance(federation.grid, SynchronousGrid):
        federation = replace(federation, grid=PollingGrid(federation.grid))
    trained = train_model(pooled or federation, config, progress)
    progress("Calibration and scoring")
    model, test_bins = calibrate_and_evaluate(federation, trained.model)
    workflows.write_accelerations(federation, model.to_bytes(), test_bins)
    sites = federation.site_metadata
    return Result(
        clock=Clock(model),
        edges=config.edges,
        hops=trained.hops,
        training_subject_counts={name: site.training_subject_count for name, site in sites.items()},
        test_bins=test_bins,
        features_dropped=trained.features_dropped,
        seconds=time.perf_counter() - started_at,
    )


def train_model(
    federation: Federation, config: RunConfig, progress: ProgressCallback
) -> TrainedModel:
    """Fit the preprocessor, then train with the method of `config.settings`."""
    plan, preprocessor_bytes = workflows.prepare_run(federation, config, progress)
    preprocessor, settings = Preprocessor.from_bytes(preprocessor_bytes), config.settings
    features, architecture = preprocessor.schema.features, settings.architecture
    progress(f"  {len(features)} of {len(plan.features)} features are used")

    request = LocalTrainingRequest(settings=plan.settings, preprocessor=preprocessor_bytes)
    hops: list[HopRecord] = []
    if settings.method == "local":
        outputs = workflows.train_local_models(federation, request, progress)
        weights = {center: deserialize_tensors(output) for center, output in outputs.items()}
    elif settings.method == "fedavg":
        with seed_torch(settings.seed):
            arrays = ArrayRecord(create_model(preprocessor, architecture).state_dict())
        hyperparameters = settings.hyperparameters
        best = workflows.train_fedavg_model(federation, request, arrays, hyperparameters, progress)
        weights = {GLOBAL_MODEL_KEY: best.to_torch_state_dict()}
    else:
        strategy = SequentialStrategy(federation, plan, "training", progress, preprocessor_bytes)
        weights = {GLOBAL_MODEL_KEY: deserialize_tensors(strategy.run_phase())}
        hops = strategy.hops if settings.method == "tnfl" else []

    models = {key: load_model(preprocessor, architecture, state) for key, state in weights.items()}
    provenance = build_provenance(settings, [hop.center for hop in hops])
    model = ClockModel(preprocessor, architecture, models, None, provenance)
    return TrainedModel(model, hops, sorted(set(plan.features) - set(features)))


def calibrate_and_evaluate(
    federation: Federation, model: ClockModel
) -> tuple[ClockModel, dict[str, list[BinStatistics]]]:
    """Return `model` with calibrated intervals, and its binned errors on each site's test rows."""
    target_range = model.preprocessor.schema.target_range
    intervals = workflows.calibrate_intervals(federation, model.to_bytes(), target_range)
    model = model.with_intervals(intervals)
    return model, workflows.score_clock(federation, model.to_bytes())
