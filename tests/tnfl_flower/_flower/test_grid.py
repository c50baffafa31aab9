"""Contracts with Flower's strategies and grids."""

import re
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.serverapp.strategy import FedAvg, strategy_utils
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from tests.support.helpers import PROJECT_DIRECTORY
from tests.support.scripted_grid import ScriptedGrid
from tnfl_flower._flower.grid import PollingGrid, set_task_identity

FLOWER_IMPORT = re.compile(r"^\s*(?:from|import) (flwr[\w.]*)", re.MULTILINE)
PUBLIC_MODULES = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}


def increment_weight(message):
    (weight,) = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": 1})
    return RecordDict({"arrays": ArrayRecord([weight + 1]), "metrics": metrics})


def run_fedavg(grid, monkeypatch, round_count):
    monkeypatch.setattr(strategy_utils, "sleep", lambda _: pytest.fail("The strategy slept."))
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)
    result = strategy.start(grid, ArrayRecord([np.zeros(1)]), round_count)
    return result.arrays.to_numpy_ndarrays()[0].item()


@pytest.fixture
def stock_grid():
    """The grid that `flwr run` gives a simulation's ServerApp, with one online node."""
    state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
    run_id = state.create_run("", "", "", {}, NOOP_FEDERATION_ID, None, "", TaskType.SERVER_APP)
    state.activate_node(state.create_node("", "", b"key", 30), 30)
    set_task_identity(run_id, task_id=1)
    grid = InMemoryGrid(SimpleNamespace(state=lambda: state))
    grid.set_run(state.get_run()[0])
    return grid


def test_only_the_adapter_imports_flower_internals():
    internal_imports = {
        (path.parent.name, module)
        for root in ("tnfl_flower", "strategies", "clients", "dann")
        for path in (PROJECT_DIRECTORY / root).rglob("*.py")
        for module in FLOWER_IMPORT.findall(path.read_text())
        if module not in PUBLIC_MODULES
    }
    assert {directory for directory, _ in internal_imports} == {"_flower"}


def test_strategy_does_not_wait_for_a_missing_reply(monkeypatch):
    def respond(message):
        return increment_weight(message) if message.metadata.dst_node_id == 2 else None

    assert run_fedavg(ScriptedGrid([2, 3], respond), monkeypatch, round_count=3) == 3


def test_strategy_does_not_sleep_on_a_wrapped_stock_grid(stock_grid, monkeypatch):
    (node_id,), state, stopped = stock_grid.get_node_ids(), stock_grid.state, threading.Event()

    def serve_requests():
        while not stopped.wait(0.05):
            for message in state.get_messages(dst_node_id=node_id):
                reply = Message(increment_weight(message), reply_to=message)
                reply.metadata.__dict__["_message_id"] = reply.object_id
                state.acknowledge_messages([message.metadata.message_id])
                state.store_messages([reply])

    threading.Thread(target=serve_requests, daemon=True).start()
    try:
        assert run_fedavg(PollingGrid(stock_grid), monkeypatch, round_count=3) == 3
    finally:
        stopped.set()


@pytest.mark.parametrize(("is_online", "timeout"), [(True, 0.1), (False, 30)])
def test_polling_ends_at_the_timeout_or_when_the_node_is_offline(stock_grid, is_online, timeout):
    (node_id,), started_at = stock_grid.get_node_ids(), time.monotonic()
    if not is_online:
        stock_grid.state.deactivate_node(node_id)
    message = Message(RecordDict(), node_id, "query")
    assert PollingGrid(stock_grid).send_and_receive([message], timeout=timeout) == []
    assert time.monotonic() - started_at < 10
