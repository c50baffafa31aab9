"""Grids on which Flower's strategies run without their delay of 1 s between pulls."""

import copy
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from flwr.app import Context, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from tnfl_clients.app import build_client_app
from tnfl_clients.site import Site

FIRST_NODE_ID = SUPERLINK_NODE_ID + 1
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.02, 1.0


def set_task_identity(run_id: int, task_id: int) -> None:
    """Set the process-wide ids that Flower requires for constructing a request `Message`."""
    TaskIdentity.run_id, TaskIdentity.task_id = run_id, task_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID


class SynchronousGrid(Grid):
    """Base class of grids that implement only `get_node_ids` and `send_and_receive`.

    `Strategy.start` pushes messages and then pulls until each pushed id has a reply. Here the push
    completes the whole exchange, so the first pull returns every reply. A batch has at most one
    message for each node.
    """

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests = {message.metadata.dst_node_id: message for message in messages}
        replies = self.send_and_receive(list(requests.values()))
        self._replies = [reply for reply in replies if reply.metadata.src_node_id in requests]
        for reply in self._replies:
            message_id = str(node_id := reply.metadata.src_node_id)
            requests[node_id].metadata.__dict__["_message_id"] = message_id
            reply.metadata.__dict__["_reply_to_message_id"] = message_id
        # Only the ids that have a reply, because the strategy would wait for the others.
        return [reply.metadata.reply_to_message_id for reply in self._replies]

    def pull_messages(self, *args: Any, **kwargs: Any) -> list[Message]:
        replies, self._replies = self._replies, []
        return replies

    def _raise_unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Flower's strategies do not use this method of a Grid.")

    set_run = create_message = _raise_unsupported

    @property
    def run(self) -> NoReturn:
        self._raise_unsupported()


class InProcessGrid(SynchronousGrid):
    """Calls the ClientApp of each of `sites` in this process, without a SuperLink or Ray."""

    def __init__(self, sites: Sequence[Site]) -> None:
        set_task_identity(run_id=1, task_id=1)
        self.app = build_client_app(lambda context: sites[context.node_id - FIRST_NODE_ID])
        self.contexts = {
            node_id: Context(1, node_id, {}, RecordDict(), {})
            for node_id in range(FIRST_NODE_ID, FIRST_NODE_ID + len(sites))
        }

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        # FedAvg shares one RecordDict among its messages, so each site receives a copy.
        return [self.app(copy.deepcopy(m), self.contexts[m.metadata.dst_node_id]) for m in messages]


class PollingGrid(SynchronousGrid):
    """Wraps the grid of `flwr run`, and polls it at intervals of 5% of the elapsed time.

    The reply of a node that disconnects, or of a message that expires, is omitted.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def get_node_ids(self) -> Iterable[int]:
        return self.grid.get_node_ids()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages, started_at, replies = list(messages), time.monotonic(), []
        message_ids = self.grid.push_messages(messages) if messages else []
        pending = {
            message_id: message.metadata
            for message_id, message in zip(message_ids, messages, strict=True)
            if message_id
        }
        while pending:
            elapsed = time.monotonic() - started_at
            time.sleep(min(max(elapsed / 20, MIN_POLL_SECONDS), MAX_POLL_SECONDS))
            online_ids = set(self.get_node_ids())
            for reply in self.grid.pull_messages(list(pending)):
                pending.pop(reply.metadata.reply_to_message_id, None)
                replies.append(reply)
            pending = {
                message_id: metadata
                for message_id, metadata in pending.items()
                if metadata.dst_node_id in online_ids and elapsed < (timeout or metadata.ttl)
            }
        return replies


@contextmanager
def suppress_flower_logs(min_level: int = logging.ERROR) -> Iterator[None]:
    """Drop Flower's log records below `min_level`. It logs a dozen lines in each round."""
    logger = logging.getLogger("flwr")
    previous_level = logger.level
    logger.setLevel(min_level)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
