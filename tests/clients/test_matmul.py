"""Each matrix kernel, forced regardless of the CPU, against float64 products."""

import pytest
import torch

from tnfl_clients import matmul
from tnfl_flower import train

requires_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="No oneDNN.")


@pytest.mark.parametrize(
    ("kernel", "dtype", "backward_name"),
    [
        ("default", torch.float32, "AddmmBackward0"),
        ("bfloat16", torch.bfloat16, "AddmmBackward0"),
        pytest.param("onednn", torch.float32, "AddBackward0", marks=requires_onednn),
    ],
)
def test_linear_matches_float64_in_value_and_gradients(kernel, dtype, backward_name, monkeypatch):
    monkeypatch.setattr(matmul, "detect_cpu_kernel", lambda: kernel)
    x, weight, bias = (torch.randn(s, requires_grad=True) for s in [(300, 200), (90, 200), (90,)])

    def compute_gradients(y):
        return y.double(), *torch.autograd.grad(y.double().square().sum(), [x, weight, bias])

    y = matmul.linear(matmul.cast_for_training(x), weight, bias)
    assert (y.dtype, y.grad_fn.name()) == (dtype, backward_name)
    reference = compute_gradients(x.double() @ weight.double().T + bias)
    for actual, expected in zip(compute_gradients(y), reference, strict=True):
        assert (actual - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()


@requires_onednn
def test_onednn_trains_to_same_error_as_default_kernel(table, monkeypatch):
    monkeypatch.setattr(matmul, "MIN_ONEDNN_OPERATIONS", 1)
    errors = []
    for kernel in ("default", "onednn"):
        monkeypatch.setattr(matmul, "detect_cpu_kernel", lambda kernel=kernel: kernel)
        errors.append(train(table, replay="cvae", overrides={"epochs": 8, "cvae_epochs": 3}).mae)
    assert errors[1] == pytest.approx(errors[0], rel=0.05)
