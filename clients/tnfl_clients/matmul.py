"""Large matrix products with the fastest kernel that the CPU supports.

On AMD processors with AVX-512, oneDNN's float32 product is twice as fast as torch's default (MKL),
and bfloat16 instructions double that again. Without AVX-512, MKL is faster. Weights are always
stored in float32.
"""

from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

MIN_ONEDNN_OPERATIONS = 2**22
"""Smaller products do not amortize the overhead of a oneDNN call."""


@cache
def detect_cpu_kernel() -> Literal["bfloat16", "onednn", "default"]:
    capabilities = torch.cpu.get_capabilities()
    if not (torch.backends.mkldnn.is_available() and capabilities.get("avx512_f")):
        return "default"
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return "bfloat16" if has_bfloat16 else "onednn"


def cast_for_training(x: Tensor) -> Tensor:
    """Return `x` in the dtype for which `linear` is fastest. Prediction never uses this."""
    return x.bfloat16() if x.is_cpu and detect_cpu_kernel() == "bfloat16" else x


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`, without support for autograd."""
    if not _should_use_onednn(a, b):
        return a @ b
    # On a strided slice, oneDNN falls back to a kernel that is a thousand times slower.
    dense = b if b.T.is_contiguous() else b.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, dense.T, None, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias` in the dtype of `x`, like `functional.linear`."""
    if not _should_use_onednn(x, weight):
        return functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
    result = _OneDnnLinear.apply(x, weight)
    return result if bias is None else result.add_(bias)


def _should_use_onednn(a: Tensor, b: Tensor) -> bool:
    # torch already dispatches bfloat16 to oneDNN.
    is_large = a.shape[0] * b.numel() >= MIN_ONEDNN_OPERATIONS
    return is_large and a.dtype == torch.float32 and a.is_cpu and detect_cpu_kernel() != "default"


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply_matrices(x, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        x_gradient = multiply_matrices(gradient, weight) if ctx.needs_input_grad[0] else None
        return x_gradient, multiply_matrices(gradient.T, x)
