"""What a deployed site rejects. The tests send invalid requests to its middleware."""

from dataclasses import dataclass

import pandas as pd
import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from tests.support.helpers import load_test_centers
from tnfl_clients.operations import handler, hops
from tnfl_clients.operations.handler import Disclosure, Handler, register_handler
from tnfl_clients.privacy.encryption import PrivateKeys, encrypt_and_sign
from tnfl_flower import TnflError, simulate
from tnfl_flower._flower.grid import set_task_identity
from tnfl_flower.deployment import documents, wire
from tnfl_flower.deployment.documents import MessageHeader, SiteCard
from tnfl_flower.deployment.loopback import provisioning
from tnfl_flower.deployment.site.middleware import PolicyMiddleware
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_strategies.protocol import operations
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.messages import (
    EvaluationRequest,
    HopRequest,
    HopResponse,
    LocalTrainingRequest,
    Payload,
)
from tnfl_strategies.protocol.operations import HOP, Operation
from tnfl_strategies.protocol.progress import ignore_progress
from tnfl_strategies.protocol.serde import deserialize_payload, serialize_payload

CHAIN = [("site-1", "site-2"), ("site-2", "site-3")]
OTHER_SETTINGS = TrainingConfig(seed=1).model_dump_json()


class Deployment:
    """Three provisioned sites on a chain, with their middleware in this process."""

    def __init__(self, directory, **options):
        table, self.data_path = simulate(3, 300, 8), directory / "data.parquet"
        table.to_parquet(self.data_path)
        centers, options = load_test_centers(table), {"data": self.data_path, **options}
        _, self.stores = provisioning.provision_deployment(directory, centers, CHAIN, options)
        self.sites = [
            PolicyMiddleware(store, ignore_progress, center)
            for store, center in zip(self.stores, centers, strict=True)
        ]
        self.plan, self.run_plan, self.receipts = (
            self.sites[0].plan,
            self.sites[0].plan.run_plan,
            [],
        )
        set_task_identity(run_id=1, task_id=1)

    def send_request(self, index, operation, request, plan_id=None):
        """Return the response of the site at `index`, or raise its error."""
        header = MessageHeader(plan=plan_id or self.run_plan.run_id, receipts=self.receipts)
        content = wire.attach_header(serialize_payload(request), header)
        reply = self.sites[index].handle(Message(content, 2, operation.message_type))
        if reply.has_error():
            raise TnflError(reply.error.reason)
        content, header = wire.split_header(reply.content)
        self.receipts += header.receipts
        return deserialize_payload(operation.response_type, content)

    def build_hop(self, index, payload=b"", phase="survey", **fields):
        fields = {"plan": self.run_plan, "encrypted_payload": payload, **fields}
        return HopRequest(phase=phase, index=index, **fields)

    def fit_preprocessor(self):
        response = HopResponse()
        for index in range(3):
            response = self.send_request(
                index, HOP, self.build_hop(index, response.encrypted_payload)
            )
        return response.public_output

    def list_log_items(self, index):
        return [entry.description for entry in self.stores[index].open_log().entries]


@pytest.fixture
def deployment(tmp_path):
    return Deployment(tmp_path)


def test_changed_plan_is_rejected(deployment):
    plan = deployment.run_plan
    for update in (
        {"settings": OTHER_SETTINGS},
        {"keys": plan.keys | {"site-2": PrivateKeys.generate().public}},
        {"route": ["site-1", "site-3", "site-2"]},
    ):
        request = deployment.build_hop(0, plan=plan.model_copy(update=update))
        with pytest.raises(TnflError, match="not the one that the steward approved"):
            deployment.send_request(0, HOP, request)
    other_id = deployment.plan.model_copy(update={"code": "other"}).fingerprint
    with pytest.raises(TnflError, match="not the one that the steward approved"):
        deployment.send_request(0, HOP, deployment.build_hop(0), plan_id=other_id)


def test_invalid_payloads_are_rejected_and_the_valid_one_is_executed_once(deployment):
    def send_payload(payload):
        return deployment.send_request(1, HOP, deployment.build_hop(1, payload))

    first, keys = deployment.build_hop(0), deployment.stores[0].keys
    valid = deployment.send_request(0, HOP, first).encrypted_payload
    other_run = deployment.build_hop(0, plan=first.plan.model_copy(update={"run_id": "other"}))
    for payload, expected_message in (
        (encrypt_and_sign(b"sums", other_run, keys), "did not sign it for this run"),
        (valid[:-1], "altered"),
        (b"", "altered"),
        (encrypt_and_sign(b"sim000001", first, keys), r"failed with \w+ on train.hop\.$"),
    ):
        with pytest.raises(TnflError, match=expected_message):
            send_payload(payload)
    with pytest.raises(TnflError, match="not a valid HopRequest"):
        deployment.send_request(1, HOP, RecordDict({"payload": ConfigRecord({"json": "["})}))
    # Encryption is randomized, so equal responses show that the second one came from the cache.
    assert send_payload(valid) == send_payload(valid)
    with pytest.raises(TnflError, match="hop-survey-1"):
        send_payload(encrypt_and_sign(b"", first, keys))
    assert deployment.list_log_items(1).count("refusal") == 6


def test_unsigned_inputs_and_operations_outside_the_plan_are_rejected(deployment, result):
    model, signed = result.clock.model, deployment.fit_preprocessor()
    training_hop = deployment.build_hop(
        0, b"", "training", preprocessor=model.preprocessor.to_bytes()
    )
    local_request = LocalTrainingRequest(settings=deployment.run_plan.settings, preprocessor=signed)
    for operation, request, expected_message in (
        (operations.SCORE, EvaluationRequest(clock=model.to_bytes()), "'site-3' released"),
        (operations.FINISH, EvaluationRequest(clock=model.to_bytes()), "'site-3' released"),
        (HOP, training_hop, "'site-3' released"),
        (operations.TRAIN_LOCAL, local_request, "does not have this operation"),
        (operations.FEDAVG_TRAIN, RecordDict(), "does not have this operation"),
        (operations.DISCOVER, Payload(), "does not have this operation"),
        (Operation("query.unknown", Payload, Payload), Payload(), "does not have this operation"),
    ):
        with pytest.raises(TnflError, match=expected_message):
            deployment.send_request(0, operation, request)
    assert not deployment.sites[0].is_finished


def test_local_training_with_other_settings_is_rejected(tmp_path):
    deployment = Deployment(tmp_path, method="local")
    fields = {
        "settings": deployment.run_plan.settings,
        "preprocessor": deployment.fit_preprocessor(),
    }

    def send_request(**update):
        return deployment.send_request(
            0, operations.TRAIN_LOCAL, LocalTrainingRequest(**fields | update)
        )

    with pytest.raises(TnflError, match="settings are rejected"):
        send_request(settings=TrainingConfig(method="local", seed=1).model_dump_json())
    with pytest.raises(TnflError, match="'site-3' released"):
        send_request(preprocessor=fields["preprocessor"] + b" ")
    assert send_request().public_output
    assert deployment.list_log_items(0)[-3:] == ["refusal", "refusal", "own model"]


@pytest.mark.parametrize("operation", [operations.FEDAVG_TRAIN, operations.FEDAVG_EVALUATE])
def test_fedavg_with_other_settings_or_rounds_is_rejected(tmp_path, operation):
    deployment = Deployment(tmp_path, method="fedavg", overrides={"fedavg_rounds": 2})
    config = {
        "settings": deployment.run_plan.settings,
        "preprocessor": deployment.fit_preprocessor(),
    }
    for update, expected_message in (
        ({"server-round": 1, "settings": OTHER_SETTINGS}, "settings are rejected"),
        ({"server-round": 0}, "settings are rejected"),
        ({"server-round": 3}, "settings are rejected"),
        ({"server-round": 2, "preprocessor": b"other"}, "'site-3' released"),
    ):
        with pytest.raises(TnflError, match=expected_message):
            deployment.send_request(
                0, operation, RecordDict({"config": ConfigRecord(config | update)})
            )


class CountRequest(Payload):
    iteration: int
    tag: str = ""


class CountResponse(Payload):
    subject_count: int


COUNT = Operation("query.count", CountRequest, CountResponse)


@dataclass
class CountHandler(Handler[CountRequest, CountResponse]):
    """An additional operation that a plan may run twice."""

    operation = COUNT
    disclosures: tuple[Disclosure, ...] = (Disclosure("count", subject_count=70, min_cell_size=70),)
    call_count: int = 0

    def authorize(self, request, approved):
        if request.iteration not in (1, 2):
            raise TnflError("Too many iterations.")

    def get_step_key(self, request):
        return f"count-{request.iteration}"

    def handle(self, request, site, state):
        self.call_count += 1
        return CountResponse(subject_count=site.center.get_split("train").subject_count)

    def describe_disclosures(self, request, response, site):
        return self.disclosures


@pytest.fixture
def count_handler():
    register_handler(CountHandler)
    yield handler.HANDLERS[COUNT.message_type]
    del handler.HANDLERS[COUNT.message_type]


def test_new_operation_is_authorized_cached_and_logged(count_handler, deployment):
    for iteration in (1, 2, 2):
        assert (
            deployment.send_request(0, COUNT, CountRequest(iteration=iteration)).subject_count >= 5
        )
    with pytest.raises(TnflError, match="Too many iterations"):
        deployment.send_request(0, COUNT, CountRequest(iteration=3))
    with pytest.raises(TnflError, match="count-2"):
        deployment.send_request(0, COUNT, CountRequest(iteration=2, tag="other"))
    assert count_handler.call_count == 2
    assert deployment.list_log_items(0)[-5:] == ["count"] * 3 + ["refusal"] * 2


def test_new_operation_cannot_skip_the_log_or_the_limit(count_handler, deployment):
    for count_handler.disclosures, expected_message in (
        ((), "describes no disclosure"),
        ((Disclosure("count", subject_count=70, min_cell_size=4),), "fewer than 5 subjects"),
        ((Disclosure("count", subject_count=70),), "fewer than 5 subjects"),
    ):
        with pytest.raises(TnflError, match=expected_message):
            deployment.send_request(0, COUNT, CountRequest(iteration=1))


@pytest.mark.parametrize("missing", ["authorize", "get_step_key", "handle", "describe_disclosures"])
def test_handler_without_a_required_method_cannot_be_registered(missing):
    names = {"operation", "authorize", "get_step_key", "handle", "describe_disclosures"} - {missing}
    incomplete = type("Incomplete", (Handler,), {name: vars(CountHandler)[name] for name in names})
    with pytest.raises(TypeError, match=missing):
        register_handler(incomplete)


def test_every_operation_has_a_handler():
    expected = {value for value in vars(operations).values() if isinstance(value, Operation)}
    assert {item.operation for item in handler.HANDLERS.values()} == expected


def test_steward_cannot_approve_a_plan_that_violates_the_site_settings(deployment, tmp_path):
    plan, store = deployment.plan, deployment.stores[0]
    impostor = SiteStore.create(tmp_path / "impostor", deployment.data_path, {"name": "site-2"})
    forged_card = SiteCard.read(impostor.path / "card.json")
    with pytest.raises(TnflError, match="may have been swapped"):
        store.accept(forged_card, plan.cards["site-2"].fingerprint, True, True)
    for update, expected_message in (
        ({"cards": plan.cards | {"site-2": forged_card}}, "other keys for 'site-2'"),
        (
            {"route": ["site-2", "site-1", "site-3"]},
            "site-1 -> site-3, which this site has not granted",
        ),
        ({"code": "0000"}, "Install the same tnfl"),
        (documents.serialize_settings(TrainingConfig(method="fedavg")), "--allow fedavg"),
        (documents.serialize_settings(TrainingConfig(method="local")), "--allow local"),
    ):
        changed = plan.model_copy(update=update)
        with pytest.raises(TnflError, match="may have been swapped"):
            store.approve(changed, plan.fingerprint)
        with pytest.raises(TnflError, match=expected_message):
            store.approve(changed, changed.fingerprint)
    assert store.load_approved_plan()[0] == plan


def test_site_does_not_start_with_other_code_or_data(deployment, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(documents, "PACKAGES", documents.PACKAGES[1:])
        with pytest.raises(TnflError, match="Install the same tnfl"):
            deployment.stores[0].load_approved_plan()
    table = pd.read_parquet(deployment.data_path)
    table.loc[0, "protein_0000"] += 0.01
    table.to_parquet(deployment.data_path)
    with pytest.raises(TnflError, match="data changed"):
        deployment.stores[0].load_approved_plan()


def test_exception_text_does_not_leave_the_site(deployment, monkeypatch):
    def raise_private_error(*arguments):
        raise ValueError("sim000001 is 54.3")

    for owner, name in ((PolicyMiddleware, "_sign_receipt"), (hops.HopHandler, "handle")):
        monkeypatch.setattr(owner, name, raise_private_error)
        with pytest.raises(TnflError, match="ValueError") as error:
            deployment.send_request(0, HOP, deployment.build_hop(0))
        assert "sim0" not in str(error.value) and "54.3" not in str(error.value)
