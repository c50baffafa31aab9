"""A model's output after a few features are changed, without a pass over the other features."""

import math

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.models.agemoe import AgeMoE
from tnfl_clients.models.backbone import Backbone
from tnfl_flower.analysis.config import Measure

MAX_BATCH_VALUES = 2**18
"""First-layer activations in one batch, so that they fit in the CPU cache."""
MAX_BATCH_ROWS = 2048
PROBE_STEP = 1024
"""The input that extracts a first-layer column. It is large, so the bias adds no rounding."""


class PerturbationEvaluator:
    """Evaluates perturbations as low-rank updates of a backbone's linear first layer.

    `inputs` has shape (n_samples, n_inputs), and its first `feature_count` columns are features.
    """

    def __init__(self, model: Backbone, inputs: Tensor, feature_count: int) -> None:
        self.model, self.inputs, self.feature_count = model.eval(), inputs, feature_count
        self.projection = torch.cat([model.project_inputs(x) for x in inputs.split(MAX_BATCH_ROWS)])
        bias = model.project_inputs(inputs.new_zeros(1, inputs.shape[1]))
        probes = (
            PROBE_STEP * torch.nn.functional.one_hot(indices, inputs.shape[1]).to(inputs)
            for indices in torch.arange(feature_count).split(512)
        )
        self.weights = torch.cat([(model.project_inputs(x) - bias) / PROBE_STEP for x in probes])
        self.measures: list[Measure] = ["age", "routing"] if isinstance(model, AgeMoE) else ["age"]
        self.expert_index = 0

    def compute_routing_weights(self, projection: Tensor) -> Tensor:
        """Return the experts' weights, of shape (n_samples, n_experts)."""
        assert isinstance(self.model, AgeMoE)
        return self.model.compute_routing_weights(projection)

    def compute_output(self, measure: Measure, projection: Tensor) -> Tensor:
        """Return `measure` for each row of first-layer activations."""
        if measure == "age":
            return self.model.predict_from_projection(projection)
        return self.compute_routing_weights(projection)[:, self.expert_index]

    def predict_perturbed(
        self, measure: Measure, row_indices: Tensor, features: Tensor, values: Tensor | None = None
    ) -> Tensor:
        """Return outputs of shape (n_perturbations, n_rows), with `features` set to `values`.

        Both have shape (n_perturbations, n_changed_features). `values` defaults to zeros.
        """
        outputs = self.inputs.new_empty(len(features), len(row_indices))
        batch_size = min(max(MAX_BATCH_VALUES // self.projection.shape[1], 64), MAX_BATCH_ROWS)
        unique_features, inverse = features.unique(return_inverse=True)
        block_count = math.ceil(len(row_indices) / batch_size)
        for block in torch.arange(len(row_indices)).tensor_split(block_count):
            projection = self.projection[row_indices[block]]
            x = self.inputs[row_indices[block, None], unique_features].T.contiguous()
            step, columns = max(1, batch_size // len(block)), slice(block[0], block[-1] + 1)
            for start in range(0, len(features), step):
                batch = slice(start, start + step)
                delta = (0 if values is None else values[batch, :, None]) - x[inverse[batch]]
                perturbed = torch.baddbmm(projection, delta.mT, self.weights[features[batch]])
                output = self.compute_output(measure, perturbed.flatten(0, 1))
                outputs[batch, columns] = output.view(len(perturbed), -1)
        return outputs


def subsample_rows(row_indices: Tensor, count: int) -> Tensor:
    """Return a fixed random subsample, which is a prefix of any larger subsample."""
    return row_indices[np.random.default_rng(0).permutation(len(row_indices))[:count].tolist()]


def compute_rms(values: Tensor) -> Tensor:
    """Return the root mean square over the last axis."""
    return values.square().mean(-1).sqrt()
