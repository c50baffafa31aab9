"""Handlers that apply the released clock to a site's rows: calibration, scoring, accelerations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.operations.handler import (
    ApprovedPlan,
    Disclosure,
    Handler,
    RunState,
    register_handler,
)
from tnfl_clients.privacy.grouping import group_by_target, subsample_subjects
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.site import Site
from tnfl_strategies.protocol import operations
from tnfl_strategies.protocol.messages import (
    AccelerationRequest,
    BinnedStatistics,
    BinStatistics,
    CalibrationRequest,
    EvaluationRequest,
    NonconformityBin,
    NonconformityHistogram,
    Payload,
    ResidualModel,
)

MAX_TRAINING_SUBJECTS = 200
MAX_TARGET_BINS = 12
SCORE_BIN_WIDTH, MAX_SCORE_EDGE = 0.1, 5.0


class ClockHandler[Request: EvaluationRequest, Response: Payload](Handler[Request, Response]):
    """Base class of operations that run once in a plan, on the clock that the last site signed."""

    def authorize(self, request: Request, approved: ApprovedPlan) -> None:
        approved.verify_clock(request.clock)

    def get_step_key(self, request: Request) -> str:
        return self.operation.message_type.replace(".", "-")


@register_handler
class ResidualHandler(ClockHandler[EvaluationRequest, BinnedStatistics]):
    operation = operations.SUMMARIZE_RESIDUALS

    def handle(self, request: EvaluationRequest, site: Site, state: RunState) -> BinnedStatistics:
        clock, train = ClockModel.from_bytes(request.clock), site.center.get_split("train")
        subsample = train[subsample_subjects(train.subject_index, MAX_TRAINING_SUBJECTS)]
        return BinnedStatistics(
            training=compute_bin_statistics(clock, subsample, site.policy),
            held_out=compute_bin_statistics(clock, site.center.get_split("tune"), site.policy),
        )

    def describe_disclosures(
        self, request: EvaluationRequest, response: BinnedStatistics, site: Site
    ) -> Iterator[Disclosure]:
        yield _describe_bins("training and tuning sums", response)


@register_handler
class CalibrationHandler(ClockHandler[CalibrationRequest, NonconformityHistogram]):
    operation = operations.CALIBRATE

    def handle(
        self, request: CalibrationRequest, site: Site, state: RunState
    ) -> NonconformityHistogram:
        clock, dataset = ClockModel.from_bytes(request.clock), site.center.get_split("calibrate")
        return compute_nonconformity_histogram(clock, dataset, request.residual_model, site.policy)

    def describe_disclosures(
        self, request: CalibrationRequest, response: NonconformityHistogram, site: Site
    ) -> Iterator[Disclosure]:
        cell_size = min(count := response.subject_count, site.policy.min_cell_size)
        yield Disclosure("calibration bins", subject_count=count, min_cell_size=cell_size)


@register_handler
class ScoreHandler(ClockHandler[EvaluationRequest, BinnedStatistics]):
    operation = operations.SCORE

    def handle(self, request: EvaluationRequest, site: Site, state: RunState) -> BinnedStatistics:
        clock, test = ClockModel.from_bytes(request.clock), site.center.get_split("test")
        return BinnedStatistics(held_out=compute_bin_statistics(clock, test, site.policy))

    def describe_disclosures(
        self, request: EvaluationRequest, response: BinnedStatistics, site: Site
    ) -> Iterator[Disclosure]:
        yield _describe_bins("test sums", response)


class LocalOutputHandler[Request: EvaluationRequest](ClockHandler[Request, Payload]):
    """Base class of operations whose output stays at the site."""

    def describe_disclosures(
        self, request: Request, response: Payload, site: Site
    ) -> Iterator[Disclosure]:
        yield Disclosure("empty reply")


@register_handler
class AccelerationHandler(LocalOutputHandler[AccelerationRequest]):
    operation = operations.WRITE_ACCELERATIONS

    def handle(self, request: AccelerationRequest, site: Site, state: RunState) -> Payload:
        if site.write_local_output and len(test := site.center.get_split("test")):
            site.write_local_output(site.center.name, build_acceleration_table(request, test))
        return Payload()


@register_handler
class FinishHandler(LocalOutputHandler[EvaluationRequest]):
    operation = operations.FINISH

    def handle(self, request: EvaluationRequest, site: Site, state: RunState) -> Payload:
        if site.write_final_clock:
            site.write_final_clock(request.clock)
        return Payload()


def compute_bin_statistics(
    clock: ClockModel, dataset: Dataset, policy: DisclosurePolicy
) -> list[BinStatistics]:
    """Return the sums of `clock`'s errors in bins of the target that satisfy `policy`."""
    if dataset.subject_count < policy.min_cell_size:
        return []
    target, subject_index, predicted = dataset.target, dataset.subject_index, clock.predict(dataset)
    lower, upper = clock.compute_interval(predicted)
    terms = {
        "target_sum": target,
        "prediction_sum": predicted,
        "target_square_sum": target**2,
        "prediction_square_sum": predicted**2,
        "product_sum": target * predicted,
        "absolute_error_sum": np.abs(predicted - target),
        "covered_count": (lower - 1e-9 <= target) & (target <= upper + 1e-9),
        "interval_width_sum": np.nan_to_num(upper - lower),
    }
    return [
        BinStatistics(
            subject_count=len(np.unique(subject_index[row_indices])),
            row_count=len(row_indices),
            **{name: float(values[row_indices].sum()) for name, values in terms.items()},
        )
        for row_indices in group_by_target(target, subject_index, MAX_TARGET_BINS, policy)
    ]


def compute_nonconformity_histogram(
    clock: ClockModel, dataset: Dataset, model: ResidualModel, policy: DisclosurePolicy
) -> NonconformityHistogram:
    """Bin the absolute standardized residuals at fixed edges.

    Bins are merged from the highest score downward until each satisfies `policy`.
    """
    if dataset.subject_count < policy.min_cell_size:
        return NonconformityHistogram()
    residuals = clock.predict(dataset) - np.interp(dataset.target, model.targets, model.means)
    scores = np.abs(residuals) / np.interp(dataset.target, model.targets, model.sds)
    subject_index, end, bins = dataset.subject_index, np.inf, []
    for start in np.arange(round(MAX_SCORE_EDGE / SCORE_BIN_WIDTH), -1, -1) * SCORE_BIN_WIDTH:
        mask = (start <= scores) & (scores < end)
        count, lower_count = (len(np.unique(subject_index[m])) for m in (mask, scores < start))
        if count >= policy.min_cell_size and (lower_count >= policy.min_cell_size or start == 0):
            mean = scores[mask].mean()
            bins.append(NonconformityBin(start=start, row_count=mask.sum(), mean=mean))
            end = start
    return NonconformityHistogram(subject_count=dataset.subject_count, bins=bins[::-1])


def build_acceleration_table(request: AccelerationRequest, test: Dataset) -> pd.DataFrame:
    """Return one row for each test sample.

    All sites use the regression line of `request`, so that differences between centers remain.
    """
    clock = ClockModel.from_bytes(request.clock)
    predicted, schema = clock.predict(test), clock.preprocessor.schema
    columns = ["sample_id", "subject_id", "center", "sex", "tissue", "age"]
    return test.metadata.filter(columns).assign(
        predicted_age=predicted,
        age_gap=predicted - test.target,
        age_acceleration=predicted - (request.intercept + request.slope * test.target),
        unit=schema.unit,
        target=schema.target,
        clock=clock.fingerprint,
    )


def _describe_bins(description: str, response: BinnedStatistics) -> Disclosure:
    counts = [item.subject_count for item in (*response.training, *response.held_out)]
    return Disclosure(description, subject_count=sum(counts), min_cell_size=min(counts, default=0))
