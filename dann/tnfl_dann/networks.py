"""The networks of the paper's table 2: feature filter, encoder, regressor and adversary.

Each module holds a grid of independent models. Activations have the shape
(n_folds, n_alphas, n_units, n_rows).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tnfl_dann.hyperparameters import DannHyperparameters

BATCH_NORM_EPSILON = 1e-3
type GridShape = tuple[int, int]
"""(n_folds, n_alphas)."""
type Affine = tuple[Tensor, Tensor]
"""Weights (..., n_outputs, n_inputs) and biases (..., n_outputs, 1)."""


class Dense(nn.Module):
    """A linear layer. The models of a fold start equal, so that they differ in alpha only."""

    def __init__(self, grid: GridShape, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs)) ** 0.5
        weight = torch.empty(grid[0], 1, outputs, inputs).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight.repeat(1, grid[1], 1, 1))
        self.bias = nn.Parameter(torch.full((*grid, outputs, 1), float(bias)))

    def forward(self, h: Tensor) -> Tensor:
        return self.weight @ h + self.bias


class Block(nn.Module):
    """Linear layer, batch normalization and ReLU. The bias of `dense` serves as the shift."""

    def __init__(self, grid: GridShape, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__()
        self.dense = Dense(grid, inputs, outputs, bias)
        self.gain = nn.Parameter(torch.ones(*grid, outputs, 1))

    def forward(self, h: Tensor) -> Tensor:
        h = (self.dense.weight.to(h.dtype) @ h).to(self.gain.dtype)
        # As channels of one sample, the units of all models pass through one fused kernel.
        normalized = functional.batch_norm(
            h.view(1, -1, h.shape[3]),
            None,
            None,
            self.gain.flatten(),
            self.dense.bias.flatten(),
            training=True,
            eps=BATCH_NORM_EPSILON,
        )
        return normalized.relu_().view(h.shape)

    def export_affine(self, h: Tensor, row_weights: Tensor, noise_sd: Tensor | None) -> Affine:
        """Fold the normalization into the linear layer, with statistics of `h` plus input noise."""
        h = self.dense.weight @ h
        mean = h @ row_weights
        variance = (h - mean).square() @ row_weights
        if noise_sd is not None:
            variance += (self.dense.weight * noise_sd).square().sum(3, keepdim=True)
        factor = self.gain * (variance + BATCH_NORM_EPSILON).rsqrt()
        return self.dense.weight * factor, self.dense.bias - mean * factor


def apply_dropout(h: Tensor, rate: float) -> Tensor:
    """Inverted dropout. On a CPU, uniform draws make it twice as fast as torch's Bernoulli ones."""
    return h * torch.rand_like(h).ge_(rate).div_(1 - rate) if rate else h


class StochasticFilter(nn.Module):
    """The Binary Stochastic Filter: each feature passes with a learned probability, its gate."""

    def __init__(self, grid: GridShape, inputs: int, config: DannHyperparameters) -> None:
        super().__init__()
        self.threshold = config.filter_threshold
        self.budget = min(config.filter_budget, config.filter_share * inputs)
        # Under a smaller budget, each feature above it costs more.
        self.penalty_weight = config.filter_penalty * config.filter_budget / self.budget
        self.gates = nn.Parameter(torch.ones(*grid, 1, inputs))

    def forward(self, x: Tensor) -> Tensor:
        """Apply one mask to `x` (..., n_rows, n_features), with a straight-through gradient."""
        mask = torch.rand_like(self.gates) < self.gates
        return x * (mask + self.gates - self.gates.detach()).to(x.dtype)

    def compute_penalty(self) -> Tensor:
        """Return the L1 penalty on the sum of gates above the budget, for each model."""
        return self.penalty_weight * (self.gates.sum((2, 3)) - self.budget).relu()


class Encoder(nn.Module):
    """Maps features or components to the latent representation."""

    def __init__(self, grid: GridShape, inputs: int, config: DannHyperparameters) -> None:
        super().__init__()
        self.dropout, self.noise_sd = config.dropout, config.noise
        widths = pairwise((inputs, *config.hidden))
        self.blocks = nn.ModuleList(Block(grid, *pair, config.opening) for pair in widths)
        self.output = Dense(grid, config.hidden[-1], config.latent)

    def align_first_layer(self, directions: Tensor) -> None:
        """Set the first units along `directions` (n_folds, n_inputs), in alternating signs."""
        weight = self.get_parameter("blocks.0.dense.weight").data
        signs = 1 - 2 * (torch.arange(weight.shape[2], device=weight.device) % 2)
        weight.mul_(0.1).add_(5 * signs[:, None] * directions[:, None, None])

    def forward(self, h: Tensor) -> Tensor:
        first, *middle, last = self.blocks
        h = first(h)
        for block in middle:
            h = apply_dropout(block(h), self.dropout)
        return self.output(last(h + self.noise_sd * torch.randn_like(h)))

    def export_layers(
        self, h: Tensor, row_weights: Tensor, noise_sd: Tensor | None
    ) -> tuple[list[Affine], Tensor]:
        """Return each block as an affine layer, and the latent of `h` without dropout or noise."""
        layers: list[Affine] = []
        for block in self.blocks:
            assert isinstance(block, Block)
            weight, bias = block.export_affine(h, row_weights, None if layers else noise_sd)
            layers.append((weight, bias))
            h = (weight @ h + bias).relu()
        return layers, self.output(h)


class Regressor(nn.Module):
    """Maps the latent to the standardized target, of shape (n_folds, n_alphas, n_rows)."""

    def __init__(self, grid: GridShape, config: DannHyperparameters) -> None:
        super().__init__()
        self.l2, (first_width, second_width) = config.l2, config.regressor
        self.first = Dense(grid, config.latent, first_width, config.opening)
        self.second = Dense(grid, first_width, second_width, config.opening)
        self.output = Dense(grid, second_width, 1)

    def forward(self, latent: Tensor) -> Tensor:
        return self.output(self.second(self.first(latent).relu()).relu())[:, :, 0]

    def compute_penalty(self) -> Tensor:
        """Return the L2 penalty on the hidden layers, for each model."""
        first, second = (layer.weight.square().sum((2, 3)) for layer in (self.first, self.second))
        return self.l2 * (first + second)

    def export_layers(self, encoder_output: Dense) -> list[Affine]:
        """Return the affine layers, with the linear `encoder_output` folded into the first."""
        first = self.first.weight @ encoder_output.weight, self.first(encoder_output.bias)
        return [first, *((layer.weight, layer.bias) for layer in (self.second, self.output))]


class Adversary(nn.Module):
    """A trunk and one head for each attribute, as one hidden layer and a block-diagonal output."""

    head_mask: Tensor

    def __init__(
        self, grid: GridShape, class_counts: Sequence[int], config: DannHyperparameters
    ) -> None:
        super().__init__()
        self.dropout, self.class_counts = config.dropout, list(class_counts)
        widths = [config.latent] + [config.trunk_width] * config.trunk_depth
        self.trunk = nn.ModuleList(Block(grid, *pair) for pair in pairwise(widths))
        self.hidden = Dense(grid, widths[-1], len(class_counts) * config.head_width)
        self.output = Dense(grid, len(class_counts) * config.head_width, sum(class_counts))
        heads = (torch.ones(count, config.head_width) for count in class_counts)
        self.register_buffer("head_mask", torch.block_diag(*heads), persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        """Return the log probabilities of all attributes' classes, concatenated along the units."""
        for block in self.trunk:
            h = apply_dropout(block(h), self.dropout)
        h = apply_dropout(self.hidden(h).relu_(), self.dropout)
        logits = (self.output.weight * self.head_mask) @ h + self.output.bias
        return torch.cat([head.log_softmax(2) for head in logits.split(self.class_counts, 2)], 2)
