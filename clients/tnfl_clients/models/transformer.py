"""A Transformer for tabular data, in which each block of columns is one token."""

import torch
from torch import Tensor, nn

from tnfl_clients.matmul import linear
from tnfl_clients.models.backbone import NeuralBackbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.preprocessing.schema import Schema
from tnfl_strategies.protocol.hyperparameters import LayerSizes, ModelConfig


class Transformer(NeuralBackbone):
    def __init__(self, sizes: LayerSizes, schema: Schema) -> None:
        super().__init__(schema.target_mean, schema.target_sd)
        token_count = min(sizes.transformer_tokens, schema.input_count)
        self.project = nn.Linear(schema.input_count, sizes.width, bias=False)
        self.positions = nn.Parameter(0.3 * torch.randn(token_count, sizes.width))
        self.encoder = nn.TransformerEncoderLayer(
            sizes.width, sizes.transformer_heads, sizes.feedforward, sizes.dropout, batch_first=True
        )
        self.head = nn.Linear(sizes.width, 1)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        blocks = (x.tensor_split(len(self.positions), 1) for x in (inputs, self.project.weight))
        return torch.cat([linear(x, weight) for x, weight in zip(*blocks, strict=True)], 1)

    def forward(self, projection: Tensor) -> Tensor:
        tokens = projection.unflatten(1, self.positions.shape).to(self.positions.dtype)
        return self.head(self.encoder(tokens + self.positions).mean(1))[:, 0]


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> Transformer:
    return Transformer(config, preprocessor.schema)
