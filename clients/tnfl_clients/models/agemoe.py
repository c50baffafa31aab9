"""AgeMoE (equations 7-18 of the paper): an encoder, a router and a mixture of experts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tnfl_clients.matmul import linear
from tnfl_clients.models.backbone import NeuralBackbone, compute_squared_error
from tnfl_clients.preprocessing.preprocessor import Preprocessor, WeightedDataset
from tnfl_strategies.protocol.hyperparameters import Hyperparameters, LayerSizes, ModelConfig


class Mixture(NamedTuple):
    """Both tensors have shape (n_rows, n_experts)."""

    log_weights: Tensor
    expert_predictions: Tensor

    @property
    def prediction(self) -> Tensor:
        return (self.log_weights.exp() * self.expert_predictions).sum(1)


class OneTokenEncoder(nn.Module):
    """A Transformer encoder layer on a sequence of one token.

    The token attends to itself with weight 1, so queries and keys cancel and attention reduces to
    two linear maps. Dropout on that weight zeroes a whole head.
    """

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.head_count, self.dropout = sizes.heads, sizes.dropout
        self.value = nn.Linear(sizes.width, sizes.width)
        self.output = nn.Linear(sizes.width, sizes.width)
        self.linear1 = nn.Linear(sizes.width, sizes.feedforward)
        self.linear2 = nn.Linear(sizes.feedforward, sizes.width)
        self.norm1, self.norm2 = nn.LayerNorm(sizes.width), nn.LayerNorm(sizes.width)
        # Matches torch's attention, which initializes queries, keys and values as one matrix.
        nn.init.xavier_uniform_(self.value.weight, 0.5**0.5)
        nn.init.zeros_(self.value.bias)
        nn.init.zeros_(self.output.bias)

    def forward(self, h: Tensor) -> Tensor:
        h = self.norm1(self._apply_attention(h))
        hidden = self._apply_dropout(self.linear1(h).relu_())
        return self.norm2(self._apply_dropout(self.linear2(hidden)).add_(h))

    def _apply_attention(self, h: Tensor) -> Tensor:
        """Return attention plus the residual connection: one linear map if there is no dropout."""
        if not (self.training and self.dropout):
            weight = self.output.weight @ self.value.weight
            weight.diagonal().add_(1)
            return functional.linear(h, weight, self.output(self.value.bias))
        attention = self._apply_dropout(h.new_ones(len(h), self.head_count, 1))
        values = self.value(h).unflatten(1, (self.head_count, -1))
        return h + self._apply_dropout(self.output((attention * values).flatten(1)))

    def _apply_dropout(self, h: Tensor) -> Tensor:
        if not (self.training and self.dropout):
            return h
        # Twice as fast on a CPU as torch's dropout, whose Bernoulli sampling is slow.
        return h * torch.rand_like(h).ge_(self.dropout).div_(1 - self.dropout)


class Experts(nn.Module):
    """Two-layer regression heads, evaluated in one batch."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.hidden = nn.Linear(sizes.width, sizes.experts * sizes.expert_width)
        self.output = nn.Linear(sizes.expert_width, sizes.experts)

    def forward(self, h: Tensor) -> Tensor:
        hidden = functional.gelu(linear(h, self.hidden.weight, self.hidden.bias))
        # One product with a block-diagonal matrix is faster than one product per expert.
        blocks = torch.block_diag(*self.output.weight)
        return linear(hidden, blocks).to(self.output.bias.dtype) + self.output.bias


class AgeMoE(NeuralBackbone):
    """With `has_linear_path`, the router and each expert have a linear path from all inputs.

    The default method sets that path in closed form, and the network adds `residual_scale` times
    its output to each expert. The network does not affect the router, because an expert is only
    accurate in its own target range.

    Both paths output (n_rows, 2 * n_experts): router logits, then standardized expert predictions.
    """

    encoder_columns: Tensor
    linear_weight: Tensor
    linear_bias: Tensor
    residual_scale: Tensor

    def __init__(
        self,
        sizes: LayerSizes,
        encoder_mask: Tensor,
        level_counts: Sequence[int],
        target_mean: float,
        target_sd: float,
        has_linear_path: bool,
    ) -> None:
        super().__init__(target_mean, target_sd)
        self.categorical_count, level_count = len(level_counts), sum(level_counts)
        embedding_sd = 0.3 if has_linear_path else 1
        self.project = nn.Linear(int(encoder_mask.sum()), sizes.width)
        self.embeddings = nn.Parameter(torch.randn(level_count, sizes.width) * embedding_sd)
        self.position = nn.Parameter(torch.zeros(sizes.width))
        self.encoder = OneTokenEncoder(sizes)
        self.router = None if has_linear_path else nn.Linear(sizes.width, sizes.experts)
        self.experts = Experts(sizes)
        input_mask = torch.cat([encoder_mask, encoder_mask.new_ones(level_count)])
        self.register_buffer("encoder_columns", input_mask.nonzero()[:, 0], persistent=False)
        if has_linear_path:
            self.register_buffer("linear_weight", torch.zeros(2 * sizes.experts, len(input_mask)))
            self.register_buffer("linear_bias", torch.zeros(2 * sizes.experts))
            self.register_buffer("residual_scale", torch.ones(()))
            for parameter in self.experts.output.parameters():
                nn.init.zeros_(parameter)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        if self.router is not None:
            return self._embed_inputs(inputs)
        token = self._embed_inputs(inputs[:, self.encoder_columns])
        return torch.cat([self.apply_linear_path(inputs), token], 1)

    def forward(self, projection: Tensor, expert_dtype: torch.dtype | None = None) -> Mixture:
        if self.router is not None:
            return self.build_mixture(self._apply_heads(projection, expert_dtype))
        linear_output, token = projection.tensor_split([len(self.linear_bias)], 1)
        residual = self._apply_heads(token, expert_dtype)
        return self.build_mixture(linear_output + self.residual_scale * residual)

    def predict_from_projection(self, projection: Tensor) -> Tensor:
        return self(projection).prediction

    def compute_routing_weights(self, projection: Tensor) -> Tensor:
        """Return (n_rows, n_experts) weights without evaluating the experts."""
        if self.router is not None:
            return self.router(self.encoder(projection)).softmax(1)
        return projection[:, : len(self.linear_bias) // 2].softmax(1)

    def apply_linear_path(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.linear_weight, self.linear_bias)

    def apply_network(self, encoder_inputs: Tensor) -> Tensor:
        return self._apply_heads(self._embed_inputs(encoder_inputs), encoder_inputs.dtype)

    def build_mixture(self, outputs: Tensor) -> Mixture:
        logits, standardized = outputs.chunk(2, 1)
        return Mixture(logits.log_softmax(1), standardized * self.target_sd + self.target_mean)

    def compute_loss(self, batch: WeightedDataset, hyperparameters: Hyperparameters) -> Tensor:
        """Return the squared error plus the weighted routing loss (equation 18)."""
        mixture = self(self.project_inputs(batch.inputs), batch.inputs.dtype)
        neighbor_count, tau = hyperparameters.routing_neighbours, hyperparameters.routing_tau
        routing_loss = compute_routing_loss(mixture.log_weights, batch.target, neighbor_count, tau)
        error = compute_squared_error(mixture.prediction, batch)
        return error + hyperparameters.routing_lambda * routing_loss

    def _embed_inputs(self, encoder_inputs: Tensor) -> Tensor:
        dtype = self.position.dtype
        features, levels = encoder_inputs.tensor_split([self.project.in_features], 1)
        h = linear(features, self.project.weight).to(dtype) + self.project.bias
        if self.categorical_count:
            h = (h + levels.to(dtype) @ self.embeddings) / (1 + self.categorical_count)
        return h + self.position

    def _apply_heads(self, token: Tensor, expert_dtype: torch.dtype | None) -> Tensor:
        h = self.encoder(token)
        predictions = self.experts(h.to(expert_dtype or h.dtype))
        logits = torch.zeros_like(predictions) if self.router is None else self.router(h)
        return torch.cat([logits, predictions], 1)


def compute_routing_loss(
    log_weights: Tensor, target: Tensor, neighbor_count: int, tau: float
) -> Tensor:
    """Return the symmetric KL divergence in routing between target neighbors (equations 15-17)."""
    row_count = len(target)
    neighbor_count = min(neighbor_count, row_count - 1)
    if not neighbor_count:
        return log_weights.new_zeros(())
    # After sorting, the nearest rows lie in a window, which avoids the full distance matrix.
    target, order = target.sort(stable=True)
    offsets = torch.arange(1, neighbor_count + 1, device=target.device)
    window = torch.arange(row_count, device=target.device)[:, None] + torch.cat([-offsets, offsets])
    clamped = window.clamp(0, row_count - 1)
    distances = (target[:, None] - target[clamped]).abs().masked_fill(window != clamped, torch.inf)
    distances, nearest = distances.topk(neighbor_count, largest=False, sorted=False)
    log_p = log_weights.index_select(0, order)
    log_q = log_p.index_select(0, clamped.gather(1, nearest).flatten())
    log_q, log_p = log_q.unflatten(0, (row_count, -1)), log_p[:, None]
    divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(2)
    return ((-distances / tau).exp() * divergence).mean()


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> AgeMoE:
    schema, mask = preprocessor.schema, preprocessor.tensors["encoded"]
    return AgeMoE(
        config, mask, schema.level_counts, schema.target_mean, schema.target_sd, config.skip
    )
