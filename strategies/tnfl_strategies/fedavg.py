"""The FedAvg baseline: Flower's strategy, with early stopping on the sites' tuning rows."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp.strategy import FedAvg, Result

from tnfl_strategies.federation import REPLY_TIMEOUT, Federation
from tnfl_strategies.protocol.progress import ProgressCallback


class EarlyStoppingFedAvg(FedAvg):
    """FedAvg that stops after `patience` rounds without a lower validation error.

    Flower's FedAvg omits a failed site and sums in order of arrival. This class raises `TnflError`
    instead, and sums in order of center name, so that results are reproducible.
    """

    def __init__(self, federation: Federation, patience: int, progress: ProgressCallback) -> None:
        count = len(federation.node_ids)
        super().__init__(min_train_nodes=count, min_evaluate_nodes=count, min_available_nodes=count)
        self.federation, self.patience, self.progress = federation, patience, progress
        self.best_round, self.best_error, self.best_arrays = 0, float("inf"), ArrayRecord()

    def fit(self, arrays: ArrayRecord, max_rounds: int, config: ConfigRecord) -> ArrayRecord:
        """Train from the initial `arrays`, and return those with the lowest validation error."""
        grid, should_stop = self.federation.grid, self._should_stop
        self.start(grid, arrays, max_rounds, REPLY_TIMEOUT, config, config, should_stop=should_stop)
        return self.best_arrays

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return super().aggregate_train(server_round, self._validate_replies(replies))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        replies = self._validate_replies(replies)
        nonempty = [reply for reply in replies if reply.content["metrics"]["num-examples"]]
        return super().aggregate_evaluate(server_round, nonempty)

    def _should_stop(self, server_round: int, result: Result) -> bool:
        """Record the best round. If no site has tuning rows, that is always the latest."""
        metrics = result.evaluate_metrics_clientapp.get(server_round)
        error = metrics["mae"] if metrics else self.best_error
        assert isinstance(error, float)
        if error <= self.best_error:
            self.best_round, self.best_error, self.best_arrays = server_round, error, result.arrays
        if server_round % 10 == 0:
            self.progress(f"  round {server_round}: validation error {error:.2f}")
        return server_round >= self.best_round + self.patience

    def _validate_replies(self, replies: Iterable[Message]) -> list[Message]:
        return list(self.federation.validate_replies(replies, self.federation.node_ids).values())
