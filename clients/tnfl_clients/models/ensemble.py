"""A DANN clock for inference: the mean of the fold networks, with batch normalization folded in."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from tnfl_clients.matmul import linear
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_strategies.protocol.hyperparameters import ModelConfig


class DannEnsemble(Backbone):
    """The prediction of each member is clipped to `target_range`."""

    def __init__(
        self, member_count: int, widths: Sequence[int], target_range: tuple[float, float]
    ) -> None:
        super().__init__(target_mean=0, target_sd=1)
        self.member_count, self.target_range = member_count, target_range
        shapes = [(member_count, outputs, inputs) for inputs, outputs in pairwise(widths)]
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(*shape[:2], 1) for shape in shapes)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weights[0].flatten(0, 1))

    def forward(self, projection: Tensor) -> Tensor:
        h = projection.T.unflatten(0, (self.member_count, -1)) + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            h = torch.baddbmm(bias, weight, h.relu())
        return h[:, 0].clamp(*self.target_range).mean(0)


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> DannEnsemble:
    schema = preprocessor.schema
    return DannEnsemble(config.members, (schema.input_count, *config.layers), schema.target_range)
