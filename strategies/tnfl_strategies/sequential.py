"""The TNFL strategy: cyclic weight transfer along the route, one Flower round for each hop."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from tnfl_strategies.federation import REPLY_TIMEOUT, Federation
from tnfl_strategies.protocol.messages import (
    HopRequest,
    HopResponse,
    MembershipInferenceResult,
    Phase,
    RunPlan,
)
from tnfl_strategies.protocol.operations import HOP
from tnfl_strategies.protocol.progress import ProgressCallback
from tnfl_strategies.protocol.serde import deserialize_payload


@dataclass(frozen=True)
class HopRecord:
    """What the coordinator observes of one hop. The field names are keys of `metrics.json`."""

    center: str
    seconds: float
    envelope_bytes: int
    audit: MembershipInferenceResult | None
    replay_kept: float | None
    expected_auc: float | None = None


@dataclass
class SequentialStrategy(Strategy):
    """Relay each site's encrypted payload to the next site. Nothing is aggregated.

    The training phase needs `preprocessor`, the public output of the preceding phase.
    """

    federation: Federation
    plan: RunPlan
    phase: Phase
    progress: ProgressCallback
    preprocessor: bytes = b""
    hops: list[HopRecord] = field(default_factory=list, init=False)
    _response: HopResponse = field(default_factory=HopResponse, init=False)
    _sent_at: float = field(default=0.0, init=False)

    def run_phase(self) -> bytes:
        """Traverse the route once, and return the public output of its last site."""
        self.start(self.federation.grid, ArrayRecord(), len(self.plan.route), REPLY_TIMEOUT)
        return self._response.public_output

    def summary(self) -> None:
        self.progress("Training" if self.phase == "training" else "Feature statistics")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        center = self.plan.route[server_round - 1]
        if self.phase == "training":
            self.progress(f"  {server_round}/{len(self.plan.route)}  {center} holds the model")
        request = HopRequest(
            plan=self.plan,
            phase=self.phase,
            index=server_round - 1,
            encrypted_payload=self._response.encrypted_payload,
            preprocessor=self.preprocessor,
        )
        self._sent_at = time.perf_counter()
        return [self.federation.build_message(center, HOP, request)]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        center = self.plan.route[server_round - 1]
        reply = self.federation.validate_replies(replies, [center])[center]
        self._response = response = deserialize_payload(HOP.response_type, reply.content)
        seconds, size = time.perf_counter() - self._sent_at, len(response.encrypted_payload)
        self.hops.append(
            HopRecord(
                center, seconds, size, response.audit, response.replay_kept, response.expected_auc
            )
        )
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None
