"""torch's fused AdamW kernel without the `Optimizer` class.

`torch.optim.AdamW(fused=True)` takes 1.7 s on first use, for imports, and 243 us per step of the
default model against 134 us here (torch's functional API, one thread of an AMD EPYC).
"""

import torch
from torch import nn
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, module: nn.Module, weight_decay: float = 0.0) -> None:
        self.parameters = [p for p in module.parameters() if p.numel()]
        self.first_moments = [torch.zeros_like(p) for p in self.parameters]
        self.second_moments = [torch.zeros_like(p) for p in self.parameters]
        self.step_counts = [p.new_zeros(()) for p in self.parameters]
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients, then clear them."""
        adamw(
            [*self.parameters],
            [p.grad for p in self.parameters if p.grad is not None],
            self.first_moments,
            self.second_moments,
            [],
            self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in self.parameters:
            parameter.grad = None
