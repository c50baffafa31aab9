"""The grid of a deployment. It caches every reply, so a run resumes by being executed again."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from flwr.app import Message, RecordDict

from tnfl_flower._flower.grid import SynchronousGrid
from tnfl_flower._flower.superlink import EmbeddedSuperLink
from tnfl_flower.deployment import wire
from tnfl_flower.deployment.documents import MessageHeader, Receipt, compute_sha256
from tnfl_flower.deployment.reply_cache import ReplyCache
from tnfl_strategies.federation import REPLY_TIMEOUT
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.operations import FINISH

POLL_SECONDS = 0.005


class SiteTimeoutError(TnflError):
    """The sites named in `centers` sent no heartbeat, or no reply, in time."""

    def __init__(self, centers: list[str], seconds: float) -> None:
        super().__init__(
            f"No reply came from {format_names(centers, 20)} in {seconds:.0f} s. Completed steps "
            "are stored: continue with `tnfl coordinator resume`, or remove a site with `tnfl "
            "coordinator plan --drop`."
        )
        self.centers = centers


@dataclass
class _Request:
    """`message_id`, `connection_count` and `sent_at` refer to the latest transmission."""

    center: str
    step_key: str
    message: Message
    message_id: str = ""
    connection_count: int = 0
    sent_at: float = 0


class ResumingGrid(SynchronousGrid):
    """Sends through `link` the requests whose replies are not in `cache`.

    `heartbeat_timeout` is the number of seconds that a site may be out of contact; a busy site
    still sends heartbeats. `on_wait` receives the centers and the message type of each round trip.
    """

    def __init__(
        self,
        link: EmbeddedSuperLink,
        plan_id: str,
        cache: ReplyCache,
        heartbeat_timeout: float,
        on_wait: Callable[[list[str], str], None],
    ) -> None:
        self.link, self.plan_id, self.cache = link, plan_id, cache
        self.heartbeat_timeout, self.on_wait = heartbeat_timeout, on_wait
        self.centers = {node_id: center for center, node_id in link.node_ids.items()}
        self.receipts: list[Receipt] = []
        self.hop_seconds: list[float] = []
        self.round_trips = 0

    def get_node_ids(self) -> list[int]:
        return list(self.centers)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        pending, replies = [], []
        if messages := list(messages):
            self.round_trips += 1
        for message in messages:
            center = self.centers[message.metadata.dst_node_id]
            step_key = f"{self.round_trips:05d}-{compute_sha256(center.encode())[:12]}"
            if (content := self.cache.get(step_key, message.content)) is None:
                pending.append(_Request(center, step_key, message))
            else:
                replies.append(self._accept_reply(message, content))
        return replies + self._wait_for_replies(pending)

    def _wait_for_replies(self, pending: list[_Request]) -> list[Message]:
        started_at, replies = time.monotonic(), []
        if pending:
            message_type = pending[0].message.metadata.message_type
            self.on_wait([request.center for request in pending], message_type)
        while pending:
            for request in list(pending):
                if (reply := self._poll_request(request)) is not None:
                    pending.remove(request)
                    replies.append(reply)
            self._check_timeouts([request.center for request in pending], started_at)
            time.sleep(POLL_SECONDS if pending else 0)
        return replies

    def _check_timeouts(self, centers: list[str], started_at: float) -> None:
        now, contact_times = time.monotonic(), self.link.last_contact_times
        timed_out = [
            center
            for center in centers
            if now - max(contact_times.get(self.link.node_ids[center], 0), started_at)
            > self.heartbeat_timeout
            or now - started_at > REPLY_TIMEOUT
        ]
        if timed_out:
            raise SiteTimeoutError(timed_out, now - started_at)

    def _poll_request(self, request: _Request) -> Message | None:
        """Return the reply if it has arrived. Otherwise send the request if that is due."""
        message, message_type = request.message, request.message.metadata.message_type
        if request.message_id and (reply := self.link.get_reply(request.message_id)) is not None:
            self.link.delete_message(request.message_id)
            if reply.has_error():
                return Message(reply.error, reply_to=message)
            content, header = wire.split_header(reply.content)
            header = header.model_copy(update={"seconds": time.monotonic() - request.sent_at})
            content = wire.attach_header(content, header)
            # A resumed run sends FINISH again, because only that message stops a restarted site.
            if message_type != FINISH.message_type:
                self.cache.put(request.step_key, message.content, content)
            return self._accept_reply(message, content)
        # A node that reconnects has lost its request, so each new connection receives it again.
        connection_count = self.link.connection_counts[message.metadata.dst_node_id]
        if request.connection_count != connection_count:
            if request.message_id:
                self.link.delete_message(request.message_id)
            content = wire.attach_header(message.content, self._build_header(message_type))
            request.message_id = self.link.send_message(request.center, message_type, content)
            request.connection_count, request.sent_at = connection_count, time.monotonic()
        return None

    def _build_header(self, message_type: str) -> MessageHeader:
        """Include the receipt of each phase's last hop or, with FINISH, all receipts."""
        last_index = max((receipt.index for receipt in self.receipts), default=0)
        is_final = message_type == FINISH.message_type
        receipts = [receipt for receipt in self.receipts if is_final or receipt.index == last_index]
        return MessageHeader(plan=self.plan_id, receipts=receipts)

    def _accept_reply(self, message: Message, content: RecordDict) -> Message:
        content, header = wire.split_header(content)
        self.receipts += header.receipts
        self.hop_seconds += [header.seconds] * len(header.receipts)
        return Message(content, reply_to=message)
