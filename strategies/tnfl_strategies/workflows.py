"""The coordinator's sequences of operations. Clocks and preprocessors are opaque bytes here."""

from collections.abc import Mapping, Sequence

from flwr.app import ArrayRecord, ConfigRecord

from tnfl_strategies.aggregation import intervals
from tnfl_strategies.fedavg import EarlyStoppingFedAvg
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import COMPLETE_GRAPH_NOTICE, RunConfig, build_run_plan
from tnfl_strategies.protocol import operations
from tnfl_strategies.protocol.hyperparameters import Hyperparameters
from tnfl_strategies.protocol.messages import (
    AccelerationRequest,
    BinStatistics,
    CalibrationRequest,
    EvaluationRequest,
    IntervalTable,
    LocalTrainingRequest,
    RunPlan,
)
from tnfl_strategies.protocol.progress import ProgressCallback
from tnfl_strategies.sequential import SequentialStrategy


def prepare_run(
    federation: Federation, config: RunConfig, progress: ProgressCallback
) -> tuple[RunPlan, bytes]:
    """Return the plan, and the preprocessor fitted to the feature statistics of all sites."""
    plan = config.plan or build_run_plan(federation.site_metadata, config)
    if config.edges is None and len(plan.route) > 1:
        progress(COMPLETE_GRAPH_NOTICE)
    return plan, SequentialStrategy(federation, plan, "survey", progress).run_phase()


def train_local_models(
    federation: Federation, request: LocalTrainingRequest, progress: ProgressCallback
) -> dict[str, bytes]:
    """Return the serialized weights of one model for each site, trained on its rows only."""
    progress("Local training")
    responses = federation.broadcast(operations.TRAIN_LOCAL, request)
    return {center: response.public_output for center, response in responses.items()}


def train_fedavg_model(
    federation: Federation,
    request: LocalTrainingRequest,
    initial_arrays: ArrayRecord,
    hyperparameters: Hyperparameters,
    progress: ProgressCallback,
) -> ArrayRecord:
    """Return the averaged weights of the FedAvg round with the lowest validation error."""
    progress("Federated averaging")
    strategy = EarlyStoppingFedAvg(federation, hyperparameters.fedavg_patience, progress)
    return strategy.fit(initial_arrays, hyperparameters.fedavg_rounds, ConfigRecord(dict(request)))


def calibrate_intervals(
    federation: Federation, clock: bytes, target_range: tuple[float, float]
) -> IntervalTable | None:
    """Return the prediction intervals of `clock`, or None if no site has calibration subjects."""
    sums = federation.broadcast(operations.SUMMARIZE_RESIDUALS, EvaluationRequest(clock=clock))
    residual_model = intervals.fit_residual_model(list(sums.values()), *target_range)
    request = CalibrationRequest(clock=clock, residual_model=residual_model)
    histograms = federation.broadcast(operations.CALIBRATE, request)
    return intervals.build_interval_table(residual_model, histograms.values())


def score_clock(federation: Federation, clock: bytes) -> dict[str, list[BinStatistics]]:
    """Return the binned errors of `clock` on each site's test rows."""
    responses = federation.broadcast(operations.SCORE, EvaluationRequest(clock=clock))
    return {center: response.held_out for center, response in responses.items()}


def write_accelerations(
    federation: Federation, clock: bytes, test_bins: Mapping[str, Sequence[BinStatistics]]
) -> None:
    """Have each site store its test rows' residuals from the regression over all `test_bins`."""
    if bins := [item for site_bins in test_bins.values() for item in site_bins]:
        intercept, slope = intervals.fit_prediction_line(bins)
        request = AccelerationRequest(clock=clock, intercept=intercept, slope=slope)
        federation.broadcast(operations.WRITE_ACCELERATIONS, request)


def finish_run(federation: Federation, clock: bytes) -> None:
    """Send the final `clock` to every site of a deployment, which stores it and stops."""
    federation.broadcast(operations.FINISH, EvaluationRequest(clock=clock))
