"""The checks between the network and a site's data: authorization, replay protection, the log."""

import logging
from dataclasses import asdict
from typing import Any

import pandas as pd
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict

from tnfl_clients.app import STATE_RECORD, build_client_app
from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.operations.handler import (
    EVERYONE,
    HANDLERS,
    OPERATION_NOT_APPROVED,
    PLAN_NOT_APPROVED,
    ApprovedPlan,
    Disclosure,
    Handler,
    RunState,
)
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.site import Site
from tnfl_flower.deployment import route_record, wire
from tnfl_flower.deployment.documents import MessageHeader, Receipt, compute_sha256
from tnfl_flower.deployment.reply_cache import ReplyCache
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_flower.output import to_escaped_csv, write_files
from tnfl_flower.prediction.estimator import CLOCK_FILE
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import HopRequest, HopResponse
from tnfl_strategies.protocol.operations import FINISH
from tnfl_strategies.protocol.progress import ProgressCallback
from tnfl_strategies.protocol.serde import REJECTED_ERROR_CODE, deserialize_payload

logger = logging.getLogger("tnfl")


class PolicyMiddleware:
    """Wraps the ClientApp of a deployed site, and applies the same steps to every operation.

    `center` is the site's data, if the caller has already loaded them.
    """

    def __init__(
        self, store: SiteStore, progress: ProgressCallback, center: SiteDataset | None = None
    ) -> None:
        self.store, self.progress, self.log = store, progress, store.open_log()
        self.plan, center = store.load_approved_plan(center)
        self.plan_id, self.is_finished = self.plan.fingerprint, False
        self.site = Site(
            center,
            len(self.plan.cards),
            store.edges,
            store.settings.hardware,
            DisclosurePolicy(store.policy.limit, max_auc=store.policy.max_auc),
            write_local_output=self._write_accelerations,
            write_final_clock=self._write_final_clock,
        )
        self.cache = ReplyCache(store.path, self.plan_id)
        self.output_directory = store.path / "results" / self.plan_id
        self._app = build_client_app(lambda _: self.site)
        self._receipts: list[Receipt] = []
        self._approved = ApprovedPlan(
            self.plan.run_plan,
            self.plan.settings,
            lambda data: route_record.verify_release(data, "survey", self.plan, self._receipts),
            lambda data: route_record.verify_released_clock(data, self.plan, self._receipts),
        )

    def handle(self, message: Message) -> Message:
        """Return the reply. An error reply has a public message or an exception's type only."""
        try:
            content, disclosures = self._process_request(message)
            for item in disclosures:
                self.log.add(item, self.plan_id)
                self.progress(f"Sent {item.description} to {item.recipient}")
            self.is_finished = message.metadata.message_type == FINISH.message_type
            return Message(content, reply_to=message)
        except TnflError as error:
            return self.reject(message, error)
        except Exception as error:
            logger.debug("The middleware failed.", exc_info=True)
            return self.reject(message, TnflError(f"It failed with {type(error).__name__}."))

    def reject(self, message: Message, error: TnflError) -> Message:
        """Log the public message of `error`, and return it as the reply."""
        prefix = f"Center {self.store.name!r}: "
        reason = prefix + error.public_message.removeprefix(prefix)
        self.progress(f"Request failed: {error}")
        refusal = Disclosure("refusal", data=reason.encode(), details=reason.removeprefix(prefix))
        self.log.add(refusal, self.plan_id)
        return Message(Error(REJECTED_ERROR_CODE, reason), reply_to=message)

    def _process_request(self, message: Message) -> tuple[RecordDict, list[Disclosure]]:
        content, header = wire.split_header(message.content)
        if header.plan != self.plan_id:
            raise TnflError(PLAN_NOT_APPROVED)
        if (handler := HANDLERS.get(message.metadata.message_type)) is None:
            raise TnflError(OPERATION_NOT_APPROVED)
        request = deserialize_payload(handler.operation.request_type, content)
        self._receipts = header.receipts
        handler.authorize(request, self._approved)
        step_key = handler.get_step_key(request)
        if (reply := self.cache.get(step_key, content)) is None:
            reply = self._call_app(message, request)
            self.cache.put(step_key, content, reply)
        return reply, self._list_disclosures(handler, request, reply)

    def _call_app(self, message: Message, request: object) -> RecordDict:
        """Return the ClientApp's reply with a header, which for a hop has the signed receipt."""
        state = RunState(self.store.keys.to_bytes(), self.cache.list_keys())
        records = RecordDict({STATE_RECORD: ConfigRecord(asdict(state))})
        reply = self._app(message, Context(0, 0, {}, records, {}))
        if reply.has_error():
            raise TnflError(reply.error.reason or "")
        receipts = [self._sign_receipt(request, reply)] if isinstance(request, HopRequest) else []
        header = MessageHeader(plan=self.plan_id, receipts=receipts)
        return wire.attach_header(reply.content, header)

    def _sign_receipt(self, request: HopRequest, reply: Message) -> Receipt:
        response = deserialize_payload(HopResponse, reply.content)
        return Receipt(
            plan=self.plan_id,
            phase=request.phase,
            index=request.index,
            received=compute_sha256(request.encrypted_payload),
            sent=compute_sha256(response.encrypted_payload or response.public_output),
            log=self.log.head,
        ).sign(self.store.keys)

    def _list_disclosures(
        self, handler: Handler[Any, Any], request: object, reply: RecordDict
    ) -> list[Disclosure]:
        """Return the log items of `reply`. Raise if there are none, or one violates the policy."""
        content, header = wire.split_header(reply)
        response = deserialize_payload(handler.operation.response_type, content)
        items = list(handler.describe_disclosures(request, response, self.site))
        if not items:
            raise TnflError("The reply is withheld: its handler describes no disclosure.")
        min_cell_size = self.site.policy.min_cell_size
        if any(item.subject_count and item.min_cell_size < min_cell_size for item in items):
            raise TnflError(
                f"The reply is withheld: it has a statistic of fewer than {min_cell_size} subjects."
            )
        items = [item._replace(data=item.data or wire.serialize_content(reply)) for item in items]
        return items + [Disclosure("receipt", EVERYONE, r.to_bytes()) for r in header.receipts]

    def _write_accelerations(self, center: str, table: pd.DataFrame) -> None:
        files = {"acceleration.csv": to_escaped_csv(table)}
        write_files(self.output_directory, files, overwrite=True, is_private=True)

    def _write_final_clock(self, clock: bytes) -> None:
        record = route_record.RouteRecord(plan=self.plan, receipts=self._receipts)
        if self.plan.settings.method == "tnfl":
            record.verify_clock(clock)
        files = {route_record.ROUTE_RECORD_FILE: record.to_bytes(), CLOCK_FILE: clock}
        write_files(self.output_directory, files, overwrite=True)
