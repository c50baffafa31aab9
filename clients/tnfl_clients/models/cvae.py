"""The conditional variational autoencoder (equations 19-22 of the paper)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tnfl_clients.matmul import linear
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

BIN_WIDTH = 5.0
MAX_BINS = 64


class Cvae(nn.Module):
    """Conditioned on the target, through a linear embedding and an embedding of its bin."""

    def __init__(
        self, input_count: int, target_range: tuple[float, float], hyperparameters: Hyperparameters
    ) -> None:
        super().__init__()
        self.beta, self.latent_size = hyperparameters.cvae_beta, hyperparameters.cvae_latent
        low, high = target_range
        # Five years, or a multiple of five if the target is in a smaller unit such as days.
        self.bin_width = BIN_WIDTH * math.ceil((high - low) / BIN_WIDTH / MAX_BINS)
        self.first_bin, self.target_scale = low // self.bin_width, max(abs(low), abs(high)) / 2
        outer, inner = hyperparameters.cvae_outer, hyperparameters.cvae_inner
        condition_size = hyperparameters.cvae_condition
        self.target_embedding = nn.Linear(1, condition_size // 2)
        self.bin_embedding = nn.Embedding(MAX_BINS + 2, condition_size - condition_size // 2)
        # One layer on [x, condition], split in two to avoid concatenating wide rows.
        input_layer = nn.Linear(input_count + condition_size, outer)
        self.input_weight = nn.Parameter(input_layer.weight.data[:, :input_count].clone())
        self.condition_weight = nn.Parameter(input_layer.weight.data[:, input_count:].clone())
        self.input_bias = input_layer.bias
        self.encoder_hidden = nn.Linear(outer, inner)
        self.encoder_output = nn.Linear(inner, 2 * self.latent_size)
        self.decoder_input = nn.Linear(self.latent_size + condition_size, inner)
        self.decoder_hidden = nn.Linear(inner, outer)
        self.decoder_output = nn.Linear(outer, input_count)

    def embed_target(self, target: Tensor) -> Tensor:
        bins = (target // self.bin_width - self.first_bin).long().clamp(0, MAX_BINS + 1)
        scaled = target[:, None] / self.target_scale - 1
        return torch.cat([self.target_embedding(scaled), self.bin_embedding(bins)], 1)

    def encode(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance of the latent posterior."""
        hidden = linear(x, self.input_weight, self.input_bias)
        hidden = functional.gelu(hidden + linear(condition, self.condition_weight))
        hidden = functional.gelu(_apply_layer(self.encoder_hidden, hidden))
        mean, log_variance = _apply_layer(self.encoder_output, hidden).float().chunk(2, 1)
        return mean, log_variance

    def decode(self, z: Tensor, condition: Tensor) -> Tensor:
        hidden = torch.cat([z.to(condition.dtype), condition], 1)
        hidden = functional.gelu(_apply_layer(self.decoder_input, hidden))
        hidden = functional.gelu(_apply_layer(self.decoder_hidden, hidden))
        return _apply_layer(self.decoder_output, hidden)

    def forward(self, x: Tensor, target: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reconstruction of `x`, and the mean and log variance of its latent."""
        condition = self.embed_target(target).to(x.dtype)
        mean, log_variance = self.encode(x, condition)
        z = torch.addcmul(mean, noise, (log_variance / 2).exp())
        return self.decode(z, condition), mean, log_variance

    def compute_loss(self, x: Tensor, target: Tensor, noise: Tensor) -> Tensor:
        """Return the loss of each row (equation 21)."""
        reconstruction, mean, log_variance = self(x, target, noise)
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return (reconstruction - x).square().sum(1) + self.beta * divergence

    def backward(self, x: Tensor, target: Tensor, noise: Tensor, weight: float = 1) -> None:
        """Accumulate the gradient of `weight` times half the summed loss.

        Starting from the analytic derivatives of the loss saves four passes over the wide rows.
        """
        outputs = self(x, target, noise)
        reconstruction, mean, log_variance = (output.detach() for output in outputs)
        grads = [reconstruction.sub_(x), self.beta / 2 * mean, self.beta / 4 * log_variance.expm1()]
        torch.autograd.backward(outputs, grads if weight == 1 else [weight * g for g in grads])

    def sample(self, target: Tensor) -> Tensor:
        z = torch.randn(len(target), self.latent_size, device=target.device)
        return self.decode(z, self.embed_target(target))


def _apply_layer(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)
