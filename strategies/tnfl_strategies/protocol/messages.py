"""The payloads that the coordinator and the sites exchange."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict

MIN_CELL_SIZE = 5
"""Minimum number of subjects that contribute to any statistic that leaves a site."""

Phase = Literal["survey", "training"]
"""One traversal of the route: "survey" accumulates feature statistics, "training" fits the model.

Signed receipts store these spellings.
"""
PHASES: tuple[Phase, ...] = ("survey", "training")


class Payload(BaseModel):
    """Base class of immutable, validated message content. An instance is an empty message."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PublicKeys(Payload):
    """A site's X25519 encryption key (`sealing`) and Ed25519 `signing` key, in hexadecimal."""

    sealing: str
    signing: str


class SiteMetadata(Payload):
    """A site's response to discovery. `site_count` is the number of sites that it expects."""

    name: str
    site_count: int
    features: list[str]
    training_subject_count: int
    keys: PublicKeys


class RunPlan(Payload):
    """The parameters that all parties of a run share. `settings` is a `TrainingConfig` as JSON."""

    run_id: str
    route: list[str]
    keys: dict[str, PublicKeys]
    features: list[str]
    settings: str

    def compute_digest(self) -> str:
        """Return the SHA-256 digest to which every encrypted payload of the run is bound."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class HopRequest(Payload):
    """A request to the site `plan.route[index]`, with the previous site's encrypted payload."""

    plan: RunPlan
    phase: Phase
    index: int
    encrypted_payload: bytes = b""
    preprocessor: bytes = b""


class MembershipInferenceResult(Payload):
    """The AUC, with its confidence interval, of an attack on what a site sends.

    The attack separates training subjects from `validation_people` held-out subjects. The field
    names are keys of `metrics.json`.
    """

    auc: float
    lower: float
    upper: float
    attack: Literal["memory", "clock"]
    validation_people: int


class HopResponse(Payload):
    """An `encrypted_payload` for the next site or, from the last site, a `public_output`."""

    encrypted_payload: bytes = b""
    public_output: bytes = b""
    audit: MembershipInferenceResult | None = None
    replay_kept: float | None = None
    expected_auc: float | None = None


class LocalTrainingRequest(Payload):
    """The `TrainingConfig` as JSON and the serialized `Preprocessor`, for the baselines."""

    settings: str
    preprocessor: bytes


class BinStatistics(Payload):
    """Sums over the rows of subjects with adjacent target values."""

    subject_count: int
    row_count: int
    target_sum: float
    prediction_sum: float
    target_square_sum: float
    prediction_square_sum: float
    product_sum: float
    absolute_error_sum: float
    covered_count: float
    interval_width_sum: float


class BinnedStatistics(Payload):
    """A site's bins. A list is empty if its split has fewer subjects than the minimum cell size."""

    training: list[BinStatistics] = []
    held_out: list[BinStatistics] = []


class ResidualModel(Payload):
    """The mean and the standard deviation of the prediction at each value of `targets`."""

    targets: list[float]
    means: list[float]
    sds: list[float]


class EvaluationRequest(Payload):
    """The serialized clock that a site applies to its rows."""

    clock: bytes


class CalibrationRequest(EvaluationRequest):
    """Adds the model that standardizes residuals to nonconformity scores."""

    residual_model: ResidualModel


class AccelerationRequest(EvaluationRequest):
    """Adds the regression of prediction on target over all sites' test rows."""

    intercept: float
    slope: float


class NonconformityBin(Payload):
    """The rows whose nonconformity score is between `start` and the next bin's `start`."""

    start: float
    row_count: int
    mean: float


class NonconformityHistogram(Payload):
    """A site's calibration scores, in ascending bins. The last bin has no upper edge."""

    subject_count: int = 0
    bins: list[NonconformityBin] = []


class IntervalTable(Payload):
    """The extent of the 90% interval `below` and `above` each `predicted` value."""

    predicted: list[float]
    below: list[float]
    above: list[float]
    calibration_subject_count: int


class Estimate(Payload):
    """The coefficient of age acceleration in a regression of an outcome.

    The field names are keys of the association's output file.
    """

    people: int
    events: int | None
    coefficient: float
    standard_error: float
