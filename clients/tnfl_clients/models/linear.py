"""Linear regression with an L1 penalty, by accelerated proximal gradient descent (FISTA).

A solver that ran to convergence would forget all earlier sites. Descent from the received weights
with early stopping preserves what the local rows do not contradict.
"""

from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor
from torch.nn import functional

from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor, WeightedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.hyperparameters import Hyperparameters, ModelConfig

STEPS_PER_EPOCH = 10


class Lasso(Backbone):
    coefficients: Tensor
    """One for each input, then the intercept, in standard deviations of the target."""

    def __init__(self, input_count: int, target_mean: float, target_sd: float) -> None:
        super().__init__(target_mean, target_sd)
        self.register_buffer("coefficients", torch.zeros(input_count + 1))

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return inputs @ self.coefficients[:-1, None]

    def forward(self, projection: Tensor) -> Tensor:
        return projection[:, 0] + self.coefficients[-1]

    def iter_epochs(
        self, data: WeightedDataset, hyperparameters: Hyperparameters, policy: DisclosurePolicy
    ) -> Iterator[None]:
        weights = data.weights / data.weights.sum()
        standardized = (data.target - self.target_mean) / self.target_sd

        def compute_gradient(point: Tensor, target: Tensor | float) -> Tensor:
            residuals = weights * (data.inputs @ point[:-1] + point[-1] - target)
            return torch.cat([residuals @ data.inputs, residuals.sum()[None]])

        # Power iteration finds the Lipschitz constant, which bounds the step size.
        direction = torch.randn_like(self.coefficients)
        for _ in range(15):
            direction = compute_gradient(functional.normalize(direction, dim=0), 0)
        step_size = 0.9 / float(direction.norm())

        lookahead = self.coefficients
        for step in count(1):
            updated = lookahead - step_size * compute_gradient(lookahead, standardized)
            updated[:-1] = functional.softshrink(
                updated[:-1], step_size * hyperparameters.linear_l1
            )
            lookahead = updated + (step - 1) / (step + 2) * (updated - self.coefficients)
            self.coefficients = updated
            if step % STEPS_PER_EPOCH == 0:
                yield


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> Lasso:
    schema = preprocessor.schema
    return Lasso(schema.input_count, schema.target_mean, schema.target_sd)
