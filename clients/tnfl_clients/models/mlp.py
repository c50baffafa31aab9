"""A three-layer perceptron."""

from torch import Tensor, nn
from torch.nn import functional

from tnfl_clients.matmul import linear
from tnfl_clients.models.backbone import NeuralBackbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.preprocessing.schema import Schema
from tnfl_strategies.protocol.hyperparameters import LayerSizes, ModelConfig


class Mlp(NeuralBackbone):
    def __init__(self, sizes: LayerSizes, schema: Schema) -> None:
        super().__init__(schema.target_mean, schema.target_sd)
        self.input_layer = nn.Linear(schema.input_count, sizes.mlp_width)
        self.head = nn.Sequential(
            nn.Dropout(sizes.dropout),
            nn.Linear(sizes.mlp_width, sizes.width),
            nn.GELU(),
            nn.Linear(sizes.width, 1),
        )

    def project_inputs(self, inputs: Tensor) -> Tensor:
        bias = self.input_layer.bias
        return linear(inputs, self.input_layer.weight).to(bias.dtype) + bias

    def forward(self, projection: Tensor) -> Tensor:
        return self.head(functional.gelu(projection))[:, 0]


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> Mlp:
    return Mlp(config, preprocessor.schema)
