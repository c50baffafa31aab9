import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from tests.support.scripted_grid import ScriptedGrid
from tnfl_strategies.fedavg import EarlyStoppingFedAvg
from tnfl_strategies.federation import Federation
from tnfl_strategies.protocol.progress import ignore_progress


def fit_scalar(errors, patience, validation_row_count=5):
    """Return the fitted weight and the round count. Each round adds (2 * 2 + 6 * 6) / 8 = 5."""

    def respond(message):
        node_id, server_round = (
            message.metadata.dst_node_id,
            message.content["config"]["server-round"],
        )
        if message.metadata.message_type == "evaluate":
            metrics = {"num-examples": validation_row_count, "mae": errors[server_round - 1]}
            return RecordDict({"metrics": MetricRecord(metrics)})
        (weight,) = message.content["arrays"].to_numpy_ndarrays()
        metrics = MetricRecord({"num-examples": node_id})
        return RecordDict({"arrays": ArrayRecord([weight + node_id]), "metrics": metrics})

    grid = ScriptedGrid([2, 6], respond)
    strategy = EarlyStoppingFedAvg(
        Federation(grid, {"a": 2, "b": 6}, {}), patience, ignore_progress
    )
    arrays = strategy.fit(ArrayRecord([np.zeros(1)]), len(errors), ConfigRecord())
    return arrays.to_numpy_ndarrays()[0].item(), len(grid.requests) / 4


@pytest.mark.parametrize(("patience", "expected"), [(1, (10, 3)), (2, (10, 4)), (3, (25, 6))])
def test_best_round_is_returned_after_patience_rounds_without_improvement(patience, expected):
    assert fit_scalar([3.0, 2.0, 2.5, 2.5, 1.0, 4.0], patience) == pytest.approx(expected)


def test_last_round_is_returned_without_validation_rows():
    assert fit_scalar([0.0] * 4, patience=1, validation_row_count=0) == pytest.approx((20, 4))
