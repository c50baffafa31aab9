"""What the coordinator can read from the messages, and which requests a site rejects."""

import json
import zlib

import numpy as np
import pytest
import torch
from safetensors import SafetensorError
from safetensors.numpy import load as load_arrays

from tests.support.helpers import (
    SHORT_PAPER_OPTIONS,
    RecordingGrid,
    add_split_column,
    have_equal_weights,
    load_test_centers,
)
from tnfl_clients.operations import hops
from tnfl_clients.privacy.encryption import PrivateKeys, encrypt_and_sign, verify_and_decrypt
from tnfl_flower import TnflError, simulate, train
from tnfl_flower.training import workflow
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.messages import HopRequest, HopResponse, RunPlan
from tnfl_strategies.protocol.operations import HOP
from tnfl_strategies.protocol.progress import ignore_progress
from tnfl_strategies.protocol.serde import deserialize_payload, serialize_payload

ROUTE = ["site-1", "site-2", "site-3"]
CHAIN = [("site-1", "site-2"), ("site-2", "site-3")]
FEDAVG_OPTIONS = {"method": "fedavg", "overrides": {"fedavg_rounds": 3}}


def run_workflow(grid, route=ROUTE, **settings):
    config = RunConfig(TrainingConfig(**settings), route=route)
    return workflow.run_workflow(Federation.discover_sites(grid), config, ignore_progress)


def join_message_bytes(grid):
    values = [
        getattr(value, "data", value)
        for message in grid.sent + grid.received
        for record in message.content.values()
        for value in record.values()
    ]
    return b"".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


def select_hops(messages):
    return [message for message in messages if message.metadata.message_type == HOP.message_type]


@pytest.mark.parametrize("settings", [{}, SHORT_PAPER_OPTIONS], ids=["default", "paper"])
def test_only_the_final_model_is_readable_and_the_replay_state_never(table, settings, monkeypatch):
    plaintexts = []

    def record_plaintext(plaintext, *arguments):
        plaintexts.append(plaintext)
        return encrypt_and_sign(plaintext, *arguments)

    monkeypatch.setattr(hops, "encrypt_and_sign", record_plaintext)
    grid = RecordingGrid(table)
    run_workflow(grid, **settings)
    replies = select_hops(grid.received)[3:]
    *intermediate, final = [deserialize_payload(HopResponse, reply.content) for reply in replies]
    assert len(intermediate) == 2 and len(plaintexts) == 4
    for response in intermediate:
        payload = response.encrypted_payload
        assert not response.public_output and len(zlib.compress(payload)) >= len(payload)
        with pytest.raises(SafetensorError):
            load_arrays(payload)
    state, visible = load_arrays(plaintexts[-1]), join_message_bytes(grid)
    model_names = {name for name in state if name.startswith(("clock.", "model."))}
    # Matrices of mostly distinct values, so that a match cannot be a run of constants.
    prefixes = [
        array.tobytes()[:64]
        for name, array in state.items()
        if array.ndim > 1 and len(np.unique(array.ravel()[:16])) > 8
        if name not in model_names or name.endswith("project.weight")
    ]
    assert prefixes and not any(prefix in visible for prefix in prefixes)
    assert set(load_arrays(final.public_output)) == {name.partition(".")[2] for name in model_names}


@pytest.mark.parametrize("settings", [{}, SHORT_PAPER_OPTIONS, {"method": "local"}, FEDAVG_OPTIONS])
def test_no_message_contains_a_sample_id_feature_value_or_age(table, settings):
    table["age"] += np.random.default_rng(0).random(600) / 10
    grid = RecordingGrid(table)
    run_workflow(grid, **settings)
    visible = join_message_bytes(grid)
    assert b"protein_0003" in visible and b"sim000" not in visible
    for values in table.filter(like="protein").to_numpy():
        assert values[:2].tobytes() not in visible
        assert str(float(values[0]))[:11].encode() not in visible
    for age in table["age"]:
        assert np.float64(age).tobytes() not in visible and str(age)[:12].encode() not in visible


def test_every_statistic_in_a_message_has_at_least_five_subjects():
    table = simulate(centers=3, people=300, features=12)
    table.loc[:14, "center"] = "tiny"
    grid, counts = RecordingGrid(table), []
    metrics = run_workflow(grid, route=()).metrics

    def record_counts(fields):
        suffixes = ("people", "subject_count", "row_count")
        counts.extend(value for key, value in fields.items() if key.endswith(suffixes) and value)
        return fields

    for reply in grid.received:
        json.loads(reply.content["payload"]["json"], object_hook=record_counts)
    assert len(counts) > 50 and min(counts) == 5
    assert metrics["withheld"] == ["tiny"] and metrics["centers"]["tiny"] == {"training_people": 11}
    assert metrics["people"] == sum(item.get("people", 0) for item in metrics["centers"].values())


def flip_last_bit(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def change_settings(plan):
    return plan.model_copy(update={"settings": TrainingConfig(seed=1).model_dump_json()})


# Each function maps the request and the earlier requests to the fields that change.
MUTATIONS = {
    "one bit": (
        lambda hop, _: {"encrypted_payload": flip_last_bit(hop.encrypted_payload)},
        "altered",
    ),
    "empty": (lambda *_: {"encrypted_payload": b""}, "altered"),
    "earlier hop": (lambda _, sent: {"encrypted_payload": sent[-1].encrypted_payload}, "altered"),
    "other phase": (lambda _, sent: {"encrypted_payload": sent[2].encrypted_payload}, "altered"),
    "preprocessor": (lambda hop, _: {"preprocessor": hop.preprocessor + b" "}, "altered"),
    "whole request": (lambda _, sent: dict(sent[2]), "replayed"),
    "plan": (lambda hop, _: {"plan": change_settings(hop.plan)}, "changed during the run"),
}


@pytest.mark.parametrize(("get_update", "expected_message"), MUTATIONS.values(), ids=MUTATIONS)
def test_receiver_rejects_a_modified_request(table, get_update, expected_message):
    def mutate_last_hop(message, grid):
        sent = [deserialize_payload(HopRequest, item.content) for item in select_hops(grid.sent)]
        if len(sent) == 5:
            hop = deserialize_payload(HopRequest, message.content)
            message.content = serialize_payload(hop.model_copy(update=get_update(hop, sent)))

    with pytest.raises(TnflError, match=f"Center 'site-3': .* rejected.*{expected_message}"):
        run_workflow(RecordingGrid(table, mutate_message=mutate_last_hop))


def test_hop_cannot_be_replayed(table):
    grid = RecordingGrid(table)
    run_workflow(grid)
    assert "replayed" in grid.send_and_receive([select_hops(grid.sent)[-2]])[0].error.reason


def test_payload_decrypts_only_for_its_run_sender_and_receiver():
    keys = {name: PrivateKeys.generate() for name in "ABC"}
    public_keys = {name: pair.public for name, pair in keys.items()}
    plan = RunPlan(run_id="1", route=list("ABC"), keys=public_keys, features=[], settings="")

    def transfer_payload(sender="A", receiver="B", run_id="1"):
        first = HopRequest(plan=plan, phase="training", index=0)
        payload = encrypt_and_sign(b"model", first, keys[sender])
        second_plan = plan.model_copy(update={"run_id": run_id})
        second = HopRequest(plan=second_plan, phase="training", index=1, encrypted_payload=payload)
        return verify_and_decrypt(second, keys[receiver])

    assert transfer_payload() == b"model"
    for arguments in ({"sender": "C"}, {"receiver": "C"}, {"run_id": "2"}):
        with pytest.raises(TnflError, match="rejected"):
            transfer_payload(**arguments)


def test_sender_enforces_its_edges_against_the_coordinator(table):
    with pytest.raises(TnflError, match="Center 'site-1': The edge site-1 -> site-3 is rejected"):
        run_workflow(RecordingGrid(table, CHAIN), route=["site-1", "site-3", "site-2"])


def test_receiver_enforces_its_edges_against_the_sender(table):
    trusting_app, distrusting_app = (
        RecordingGrid(table, edges).app for edges in (CHAIN, CHAIN[:1])
    )

    def select_app(message, grid):
        grid.app = distrusting_app if message.metadata.dst_node_id == 4 else trusting_app

    with pytest.raises(TnflError, match="Center 'site-3': The edge site-2 -> site-3 is rejected"):
        run_workflow(RecordingGrid(table, mutate_message=select_app))


def test_failed_center_is_named_without_its_exception_text(table, monkeypatch):
    def raise_private_error(*_):
        raise ValueError("sim000007 is 54.3")

    monkeypatch.setattr(hops, "update_model", raise_private_error)
    with pytest.raises(TnflError, match="Center 'site-1': It failed with ValueError") as error:
        run_workflow(RecordingGrid(table))
    assert "sim000007" not in str(error.value)


@pytest.mark.parametrize("method", ["tnfl", "fedavg"])
def test_missing_reply_stops_the_run(table, method):
    class LossyGrid(RecordingGrid):
        def send_and_receive(self, messages, *, timeout=None):
            replies = super().send_and_receive(messages)
            is_training = len(self.sent) > 6
            return [r for r in replies if not (is_training and r.metadata.src_node_id == 3)]

    with pytest.raises(TnflError, match="'site-2' did not reply"):
        run_workflow(LossyGrid(table), method=method)


@pytest.mark.parametrize(
    "options",
    [
        {"screen": 0.3},
        SHORT_PAPER_OPTIONS,
        FEDAVG_OPTIONS,
        {"method": "local"},
        {"method": "pooled"},
        {"backbone": "linear"},
    ],
)
def test_test_rows_do_not_affect_the_clock(table, options):
    table = add_split_column(table)
    modified, test_mask = table.copy(), table["split"] == "test"
    modified.loc[test_mask, "age"] = 99
    modified.loc[test_mask, "protein_0000"] = np.nan
    modified.loc[test_mask, "protein_0002"] *= -3
    expected, actual = train(table, **options), train(modified, **options)
    assert actual.mae != expected.mae
    assert actual.clock.model.to_bytes() == expected.clock.model.to_bytes()


def test_calibration_rows_affect_only_the_intervals(table):
    table = add_split_column(table)
    splits = [center.get_split("calibrate") for center in load_test_centers(table)]
    sample_ids = [sample_id for split in splits for sample_id in split.metadata["sample_id"]]
    modified = table.assign(age=table["age"].mask(table["sample_id"].isin(sample_ids), 20))
    expected, actual = train(table), train(modified)
    assert have_equal_weights(expected, actual)
    assert actual.clock.model.intervals != expected.clock.model.intervals


def test_training_preserves_the_callers_random_state(table):
    state = torch.get_rng_state()
    train(table)
    assert torch.get_rng_state().equal(state)
