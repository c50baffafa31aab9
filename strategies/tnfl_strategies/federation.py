"""The coordinator's typed interface to the sites, on any Flower grid."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.messages import Payload, SiteMetadata
from tnfl_strategies.protocol.operations import DISCOVER, Operation
from tnfl_strategies.protocol.serde import (
    REJECTED_ERROR_CODE,
    deserialize_payload,
    serialize_payload,
)

REPLY_TIMEOUT = 12 * 3600.0
"""Seconds that a site may take for one message. Equal to Flower's default time to live."""
CONNECT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Federation:
    """The sites of a run. `node_ids` and `site_metadata` are keyed by center name."""

    grid: Grid
    node_ids: dict[str, int]
    site_metadata: dict[str, SiteMetadata]

    @classmethod
    def discover_sites(cls, grid: Grid) -> Federation:
        """Query the nodes of `grid` until as many have responded as the responses announce."""
        sites: list[SiteMetadata] = []
        while len(sites) < (expected_count := max((site.site_count for site in sites), default=1)):
            node_ids = wait_for_nodes(grid, expected_count)
            unnamed = cls(grid, {f"node {node_id}": node_id for node_id in node_ids}, {})
            sites = list(unnamed.broadcast(DISCOVER, Payload()).values())
        names = [site.name for site in sites]
        if duplicates := sorted({name for name in names if names.count(name) > 1}):
            raise TnflError(f"Several nodes have the center name {format_names(duplicates)}.")
        # Sorted by name, so that no result depends on Flower's random node ids.
        return cls(
            grid,
            dict(sorted(zip(names, node_ids, strict=True))),
            dict(sorted(zip(names, sites, strict=True))),
        )

    def build_message[Request: Payload, Response: Payload](
        self, center: str, operation: Operation[Request, Response], request: Request
    ) -> Message:
        """Return the message that requests `operation` from `center`."""
        return Message(serialize_payload(request), self.node_ids[center], operation.message_type)

    def broadcast[Request: Payload, Response: Payload](
        self, operation: Operation[Request, Response], request: Request
    ) -> dict[str, Response]:
        """Send `request` to every site, and return the responses by center name."""
        messages = [self.build_message(center, operation, request) for center in self.node_ids]
        replies = self.grid.send_and_receive(messages, timeout=REPLY_TIMEOUT)
        return {
            center: deserialize_payload(operation.response_type, reply.content)
            for center, reply in self.validate_replies(replies, self.node_ids).items()
        }

    def validate_replies(
        self, replies: Iterable[Message], centers: Iterable[str]
    ) -> dict[str, Message]:
        """Return the replies in the order of `centers`. Raise if one is missing or an error."""
        replies_by_node = {reply.metadata.src_node_id: reply for reply in replies}
        validated = {}
        for center in centers:
            reply = replies_by_node.get(self.node_ids[center])
            if reply is None:
                raise TnflError(f"Center {center!r} did not reply.")
            if reply.has_error():
                if reply.error.code == REJECTED_ERROR_CODE:
                    raise TnflError(reply.error.reason or "")
                raise TnflError(f"Center {center!r} failed with Flower error {reply.error.code}.")
            validated[center] = reply
        return validated


def wait_for_nodes(grid: Grid, expected_count: int) -> list[int]:
    """Return the sorted node ids. A ServerApp can start before its nodes have connected."""
    deadline = time.monotonic() + CONNECT_TIMEOUT
    while len(node_ids := sorted(grid.get_node_ids())) < expected_count:
        if time.monotonic() > deadline:
            raise TnflError(f"Only {len(node_ids)} of {expected_count} nodes connected.")
        time.sleep(0.1)
    return node_ids
