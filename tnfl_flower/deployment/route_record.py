"""The signed record of a route, and the verification of a clock against it."""

import json
import os
from itertools import product
from pathlib import Path
from typing import get_args

from pydantic import AliasChoices, Field

from tnfl_clients.clock import extract_released_parts
from tnfl_clients.serialization import read_header
from tnfl_flower.deployment.documents import StoredPlan, format_plan, verify_cards
from tnfl_flower.deployment.formats import v1, v2
from tnfl_flower.deployment.formats.v1 import Receipt, compute_sha256
from tnfl_flower.prediction.estimator import read_clock_bytes
from tnfl_strategies.protocol.errors import TnflError

ROUTE_RECORD_FILE = "route.json"


class RouteRecord(v2.UnsignedDocument):
    """route.json: a plan, and the receipts of its hops in order."""

    display_name = "a route record"

    plan: StoredPlan = Field(validation_alias=AliasChoices("plan", v1.PLAN_KEY))
    receipts: list[Receipt]

    def verify_clock(self, clock: bytes) -> None:
        """Raise `TnflError` unless the receipts form a signed chain that ends in `clock`."""
        plan, previous_output = self.plan, ""
        verify_cards(plan)
        if plan.method != "tnfl":
            raise TnflError(f"The method {plan.method!r} has no signed clock to verify.")
        hops = list(product(get_args(v1.Phase), range(len(plan.route))))
        if [(receipt.phase, receipt.index) for receipt in self.receipts] != hops:
            raise TnflError("The record does not have exactly one receipt for each hop.")
        for receipt in self.receipts:
            expected_input = previous_output if receipt.index else compute_sha256(b"")
            if not _is_authentic(receipt, plan) or receipt.received != expected_input:
                site = plan.route[receipt.index]
                raise TnflError(
                    f"The receipt of {site!r} for the {receipt.phase} phase is invalid."
                )
            previous_output = receipt.sent
        verify_released_clock(clock, plan, self.receipts)


def verify(clock: str | os.PathLike[str], record: str | os.PathLike[str] | None = None) -> str:
    """Verify that a deployment's route released a clock.

    Parameters
    ----------
    clock : path
        A clock file, or the directory that contains it.
    record : path, optional
        The route record. Default: `route.json` beside the clock.

    Returns
    -------
    str
        A description of the plan, with its fingerprint.

    Raises
    ------
    TnflError
        If a signature is invalid, or the clock is not the one that the last site signed.
    """
    path = Path(clock)
    default_record = (path if path.is_dir() else path.parent) / ROUTE_RECORD_FILE
    route_record = RouteRecord.read(Path(record or default_record))
    route_record.verify_clock(read_clock_bytes(path))
    return f"{format_plan(route_record.plan)}\nPlan: {route_record.plan.fingerprint}"


def verify_release(data: bytes, phase: v1.Phase, plan: v1.Plan, receipts: list[Receipt]) -> None:
    """Raise `TnflError` unless the route's last site signed `data` as the output of `phase`."""
    expected = phase, len(plan.route) - 1, compute_sha256(data)
    if not any(
        (receipt.phase, receipt.index, receipt.sent) == expected and _is_authentic(receipt, plan)
        for receipt in receipts
    ):
        output = "preprocessor" if phase == v1.STATISTICS_PHASE else "clock"
        raise TnflError(f"The {output} is not the one that {plan.route[-1]!r} released.")


def verify_released_clock(clock: bytes, plan: v1.Plan, receipts: list[Receipt]) -> None:
    """Verify the preprocessor, the architecture and, for the method `tnfl`, the weights."""
    parts = extract_released_parts(clock)
    verify_release(parts.preprocessor, v1.STATISTICS_PHASE, plan, receipts)
    if json.loads(read_header(clock))["architecture"] != plan.get_architecture():
        raise TnflError("The clock does not have the plan's architecture.")
    if plan.method == "tnfl":
        verify_release(parts.weights, v1.TRAINING_PHASE, plan, receipts)


def _is_authentic(receipt: Receipt, plan: v1.Plan) -> bool:
    signer = plan.cards[plan.route[receipt.index]].keys
    return receipt.plan == plan.fingerprint and receipt.is_signed_by(signer)
