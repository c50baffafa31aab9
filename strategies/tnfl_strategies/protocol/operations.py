"""The operations that the coordinator can request from a site.

To add one, define its payloads and its `Operation` here, and register a `Handler` for it in any
module of `tnfl_clients.operations`.
"""

from dataclasses import dataclass

from flwr.app import RecordDict

from tnfl_strategies.protocol.messages import (
    AccelerationRequest,
    BinnedStatistics,
    CalibrationRequest,
    EvaluationRequest,
    HopRequest,
    HopResponse,
    LocalTrainingRequest,
    NonconformityHistogram,
    Payload,
    SiteMetadata,
)


@dataclass(frozen=True)
class Operation[Request: Payload | RecordDict, Response: Payload | RecordDict]:
    """A Flower message type, with the types of its request and its response.

    `message_type` is "train", "evaluate" or "query", optionally followed by a dot and a name.
    """

    message_type: str
    request_type: type[Request]
    response_type: type[Response]


DISCOVER = Operation("query.discover", Payload, SiteMetadata)
HOP = Operation("train.hop", HopRequest, HopResponse)
TRAIN_LOCAL = Operation("train.local", LocalTrainingRequest, HopResponse)
# Flower's FedAvg fixes the message types and the records of these two.
FEDAVG_TRAIN = Operation("train", RecordDict, RecordDict)
FEDAVG_EVALUATE = Operation("evaluate", RecordDict, RecordDict)
SUMMARIZE_RESIDUALS = Operation("evaluate.residuals", EvaluationRequest, BinnedStatistics)
CALIBRATE = Operation("evaluate.calibrate", CalibrationRequest, NonconformityHistogram)
SCORE = Operation("evaluate.score", EvaluationRequest, BinnedStatistics)
WRITE_ACCELERATIONS = Operation("evaluate.accelerations", AccelerationRequest, Payload)
FINISH = Operation("query.finish", EvaluationRequest, Payload)
