"""Adam on `torch.optim.adam.adam`, the fused update that `torch.optim.Adam` calls.

Constructing `torch.optim.Adam` imports `torch._dynamo`. That was measured at 2.7 CPU seconds,
which every command would pay.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class FusedAdam:
    """Adam for `groups`, which pair a multiple of the learning rate with a list of parameters.

    `state` maps each parameter to its first moment, second moment and step count.
    """

    def __init__(self, groups: Sequence[tuple[float, Sequence[Tensor]]]) -> None:
        self.groups = groups
        self.state = {
            tensor: (torch.zeros_like(tensor), torch.zeros_like(tensor), tensor.new_zeros(()))
            for _, parameters in groups
            for tensor in parameters
        }

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        """Update the parameters that have a gradient, and clear the gradients."""
        for multiplier, parameters in self.groups:
            gradients = {tensor: tensor.grad for tensor in parameters if tensor.grad is not None}
            if not gradients:
                continue
            means, squares, steps = map(list, zip(*map(self.state.get, gradients), strict=True))
            adam(
                [*gradients],
                [*gradients.values()],
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate * multiplier,
                weight_decay=0,
                eps=1e-7,
                maximize=False,
            )
            for tensor in gradients:
                tensor.grad = None
