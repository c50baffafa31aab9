"""Resuming from checkpoints, including those of release 0.1.0."""

import shutil
from dataclasses import fields, replace

import pytest
import torch

from tests.support.dann_helpers import DEVICES, SHORT_SCHEDULE, create_dataset
from tests.support.helpers import PROJECT_DIRECTORY
from tnfl_clients.serialization import deserialize_tensors, serialize_tensors
from tnfl_dann.hyperparameters import DEFAULT, PAPER, DannHyperparameters
from tnfl_dann.model import DannDataset
from tnfl_dann.trainer import Trainer
from tnfl_flower import TnflError
from tnfl_flower.experiments.dann.checkpoint_format import compute_file_name, export_tensors
from tnfl_flower.experiments.dann.checkpoints import (
    CheckpointStore,
    load_checkpoint,
    serialize_checkpoint,
)

FIXTURE = PROJECT_DIRECTORY / "tests/fixtures/format-1/checkpoint.safetensors"
# Release 0.1.0 computed this name, and these validation errors when it resumed the fixture.
RELEASE_FILE_NAME = "e7c426b09c07dda3b90a7c4ee01232ff.safetensors"
RELEASE_ERRORS = [6.245655, 6.183887, 6.126534]


def create_fixture_trainer(**changes):
    x = torch.arange(120.0).sin().view(30, 4)
    one_hot, masks = torch.eye(2).repeat(15, 1), (torch.arange(30) % 3 > 0)[None]
    config = DannHyperparameters(
        hidden=(4, 4), latent=2, trunk_width=4, head_width=4, steps=2, epochs=3
    )
    dataset = DannDataset(x, 50 + 10 * x[:, 0], one_hot, (2,), masks)
    return Trainer(dataset, [1], True, replace(config, **changes), seed=0)


def test_release_checkpoint_is_found_and_resumed(tmp_path, monkeypatch):
    (directory := tmp_path / "out" / "checkpoints").mkdir(parents=True)
    shutil.copy(FIXTURE, directory / RELEASE_FILE_NAME)
    trainer, store, trained_epochs = create_fixture_trainer(), CheckpointStore(tmp_path / "out"), []
    train_epoch = trainer.train_epoch
    monkeypatch.setattr(
        trainer, "train_epoch", lambda: (trained_epochs.append(trainer.epoch_count), train_epoch())
    )

    store.train_to_completion(trainer)

    assert trained_epochs == [1, 2]
    assert trainer.history[0, 0, :, 3].tolist() == pytest.approx(RELEASE_ERRORS, rel=1e-4)
    assert (tmp_path / "out-private" / "checkpoints" / RELEASE_FILE_NAME).exists()
    store.delete_checkpoints()
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_tensor_names_and_values_match_release():
    (trainer := create_fixture_trainer()).train_epoch()
    expected = deserialize_tensors(FIXTURE.read_bytes())
    torch.testing.assert_close(export_tensors(trainer), expected, atol=2e-3, rtol=1e-3)


def test_file_name_depends_on_every_hyperparameter():
    trainer = create_fixture_trainer()
    config, names = trainer.config, {RELEASE_FILE_NAME}
    for field in fields(config):
        value = getattr(config, field.name)
        changed = {bool: not value, tuple: (9, 9), int: 7, float: 0.375}[type(value)]
        trainer.config = replace(config, **{field.name: changed})
        names.add(compute_file_name(trainer))
    assert len(names) == 1 + len(fields(config))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIXTURE.read_bytes()[:-9], "is corrupt"),
        (serialize_tensors({}, '{"format": 1}'), "is corrupt"),
        (serialize_tensors({}, '{"format": 99}'), "needs a newer tnfl"),
    ],
    ids=["truncated", "empty", "newer"],
)
def test_unreadable_checkpoint_is_rejected(tmp_path, content, message):
    (path := tmp_path / "checkpoint").write_bytes(content)
    with pytest.raises(TnflError, match=message):
        load_checkpoint(create_fixture_trainer(), path)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("has_filter", [False, True])
@pytest.mark.parametrize("preset", [DEFAULT, PAPER], ids=["default", "paper"])
def test_resumed_training_equals_uninterrupted_training(preset, has_filter, device, tmp_path):
    config = replace(preset, **SHORT_SCHEDULE)
    uninterrupted, interrupted, resumed = (
        Trainer(create_dataset(device), [0, 1], has_filter, config, seed=3) for _ in range(3)
    )
    interrupted.train_epoch()
    (path := tmp_path / "checkpoint").write_bytes(serialize_checkpoint(interrupted))
    load_checkpoint(resumed, path)
    for trainer in (uninterrupted, resumed):
        CheckpointStore().train_to_completion(trainer)
    for expected, actual in zip(
        uninterrupted.export_models(), resumed.export_models(), strict=True
    ):
        torch.testing.assert_close(actual.layers, expected.layers, rtol=0, atol=0)
        errors = actual.history[1:, 3]
        assert actual.error == errors.min() == errors[actual.epoch - 2]
        assert len(actual.history) == min(actual.epoch + 2, 6)
