"""Device placement of every tensor, checked on a fake CUDA device."""

from typing import get_args

import pytest
import torch

from tests.support.fake_cuda import FakeCudaMode
from tests.support.helpers import SHORT_PAPER_OPTIONS
from tnfl_flower import dann_train, train
from tnfl_strategies.protocol.hyperparameters import BackboneKind

SLOW_CONFIGS = [
    {"method": "fedavg", "overrides": "fedavg_rounds=1"},
    {"method": "local"},
    {"replay": "none"},
    *({"backbone": name, "overrides": "epochs=1"} for name in get_args(BackboneKind)[1:]),
]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    with FakeCudaMode() as mode:
        yield mode


def test_fake_cuda_rejects_mixed_devices(gpu):
    on_gpu = torch.ones(2).to("cuda")
    assert (on_gpu * 2).device.type == "cuda" and on_gpu.cpu().numpy().sum() == 2
    for operation in (
        lambda: on_gpu + torch.ones(2),
        on_gpu.numpy,
        lambda: torch.ones(2)[on_gpu > 0],
    ):
        with pytest.raises((RuntimeError, TypeError)):
            operation()


@pytest.mark.parametrize(
    "options",
    [
        {},
        SHORT_PAPER_OPTIONS,
        *(pytest.param(options, marks=pytest.mark.slow) for options in SLOW_CONFIGS),
    ],
    ids=str,
)
def test_training_uses_requested_device(table, gpu, options):
    table = table[table["center"] != "site-3"]
    cpu_error = train(table, device="cpu", **options).mae
    assert gpu.calls == 0
    assert train(table, device="cuda", **options).mae == pytest.approx(cpu_error, rel=0.1)
    assert gpu.calls > 100


def test_auto_selects_cpu_for_federated_training(table, gpu):
    train(table[table["center"] != "site-3"], device="auto")
    assert gpu.calls == 0


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_dann_uses_requested_device(table, gpu, preset):
    overrides = {"steps": 1, "epochs": 2, "burn_in": 1}
    result = dann_train(
        table, device="cuda", preset=preset, alpha=1, inner_folds=2, overrides=overrides
    )
    assert result.metrics["mae"] < 30 and gpu.calls > 100
