"""One hop at a site: validate the request, decrypt, update, and encrypt or publish the result."""

from collections.abc import Iterator

from tnfl_clients.hardware import seed_torch
from tnfl_clients.operations.handler import (
    COORDINATOR,
    EVERYONE,
    PLAN_NOT_APPROVED,
    ApprovedPlan,
    Disclosure,
    Handler,
    RunState,
    register_handler,
)
from tnfl_clients.operations.local_training import update_model, update_statistics
from tnfl_clients.privacy.encryption import encrypt_and_sign, verify_and_decrypt
from tnfl_clients.site import Site
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import PHASES as PHASES
from tnfl_strategies.protocol.messages import HopRequest, HopResponse
from tnfl_strategies.protocol.operations import HOP


@register_handler
class HopHandler(Handler[HopRequest, HopResponse]):
    operation = HOP

    def authorize(self, request: HopRequest, approved: ApprovedPlan) -> None:
        if request.plan != approved.plan:
            raise TnflError(PLAN_NOT_APPROVED)
        if request.phase == "training":
            approved.require_method("tnfl")
            approved.verify_preprocessor(request.preprocessor)

    def get_step_key(self, request: HopRequest) -> str:
        return f"hop-{request.phase}-{request.index}"

    def handle(self, request: HopRequest, site: Site, state: RunState) -> HopResponse:
        _validate_hop(request, site, state)
        is_last = request.index == len(request.plan.route) - 1
        received = verify_and_decrypt(request, state.keys) if request.index else None
        settings = TrainingConfig.model_validate_json(request.plan.settings)
        update = update_statistics if request.phase == "survey" else update_model
        with seed_torch(settings.seed, site.center.name, request.index):
            response, output = update(site, request, settings, received, is_last)
        if is_last:
            return response.model_copy(update={"public_output": output})
        encrypted_payload = encrypt_and_sign(output, request, state.keys)
        return response.model_copy(update={"encrypted_payload": encrypted_payload})

    def describe_disclosures(
        self, request: HopRequest, response: HopResponse, site: Site
    ) -> Iterator[Disclosure]:
        is_training, cell_size = request.phase == "training", site.policy.min_cell_size
        training_count = site.center.get_split("train").subject_count
        count = training_count + (site.center.validation.subject_count if is_training else 0)
        details = f"expected AUC {response.expected_auc:.2f}" if response.expected_auc else ""
        if payload := response.encrypted_payload:
            recipient = request.plan.route[request.index + 1]
            description = f"{request.phase} envelope"
            yield Disclosure(description, recipient, payload, count, cell_size, details)
        else:
            description = "released clock" if is_training else "released scaling"
            yield Disclosure(
                description, EVERYONE, response.public_output, count, cell_size, details
            )
        if audit := response.audit:
            data, group_size = audit.model_dump_json().encode(), audit.validation_people
            count = training_count + site.center.get_split("tune", "test").subject_count
            details = f"measured AUC {audit.auc:.2f} (95% CI {audit.lower:.2f}-{audit.upper:.2f})"
            cell_size = min(group_size, training_count)
            yield Disclosure("audit", COORDINATOR, data, count, cell_size, details)


def _validate_hop(request: HopRequest, site: Site, state: RunState) -> None:
    """Enforce one plan per run, the order of the site's hops and its edges, on every transport."""
    plan, name, digest = request.plan, site.center.name, request.plan.compute_digest()
    state.plan_digest = state.plan_digest or digest
    if state.plan_digest != digest:
        raise TnflError("The plan is rejected: it changed during the run.")
    if plan.keys.get(name) != state.keys.public or set(plan.route) != set(plan.keys):
        raise TnflError("The plan is rejected: it does not have the centers' keys for this run.")
    indices = [index for index, center in enumerate(plan.route) if center == name]
    schedule = [(phase, index) for phase in PHASES for index in indices]
    completed_count = sum(key.startswith("hop-") for key in state.completed_steps)
    if schedule[completed_count:][:1] != [(request.phase, request.index)]:
        raise TnflError("The hop is rejected: it is replayed or out of order.")
    if request.index > 0:
        site.require_edge(plan.route[request.index - 1], name)
    if request.index < len(plan.route) - 1:
        site.require_edge(name, plan.route[request.index + 1])
