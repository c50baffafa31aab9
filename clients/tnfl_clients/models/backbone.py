"""The `Model` interface and its torch base classes."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self, overload

import numpy as np
import torch
from torch import Tensor, nn

from tnfl_clients.matmul import cast_for_training
from tnfl_clients.models.adam import Adam
from tnfl_clients.preprocessing.preprocessor import WeightedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import Arrays, convert_to_arrays
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

DIVERGENCE_MESSAGE = "Training diverged: the loss is no longer finite. Lower the learning rate."
PREDICTION_BATCH_SIZE = 2048


class Model(Protocol):
    """What a clock needs to predict with a model and to store it. All values are NumPy arrays."""

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return (n_rows,) predictions for the (n_rows, n_inputs) output of a `Preprocessor`."""

    def get_state(self) -> Arrays:
        """Return the learned parameters. They may share memory with the model."""

    def set_state(self, state: Arrays) -> None:
        """Replace the learned parameters with a result of `get_state`."""

    def to_float64(self) -> Model:
        """Return an equivalent model that takes float64 inputs."""


class Backbone(nn.Module):
    """The torch implementation of `Model`, with training by epochs and an affine first layer."""

    def __init__(self, target_mean: float, target_sd: float) -> None:
        super().__init__()
        self.target_mean, self.target_sd = target_mean, target_sd

    def project_inputs(self, inputs: Tensor) -> Tensor:
        """Apply the affine first layer. Explanations perturb features in its output."""
        return inputs

    def forward(self, projection: Tensor) -> Any:
        """Map the output of `project_inputs` to the standardized target."""
        raise NotImplementedError

    def predict_from_projection(self, projection: Tensor) -> Tensor:
        return self(projection) * self.target_sd + self.target_mean

    def predict_batch(self, inputs: Tensor) -> Tensor:
        """Return differentiable predictions in the unit of the target."""
        return self.predict_from_projection(self.project_inputs(inputs))

    @overload
    def predict(self, inputs: np.ndarray) -> np.ndarray: ...
    @overload
    def predict(self, inputs: Tensor) -> Tensor: ...
    def predict(self, inputs: np.ndarray | Tensor) -> np.ndarray | Tensor:
        """Predict in evaluation mode. The result of a tensor stays on its device."""
        if isinstance(inputs, np.ndarray):
            return self.predict(torch.from_numpy(inputs)).numpy()
        self.eval()
        with torch.no_grad():
            return torch.cat([self.predict_batch(x) for x in inputs.split(PREDICTION_BATCH_SIZE)])

    def get_state(self) -> Arrays:
        return convert_to_arrays(self.state_dict())

    def set_state(self, state: Mapping[str, np.ndarray | Tensor]) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})

    def to_float64(self) -> Self:
        return copy.deepcopy(self).double()

    def iter_epochs(
        self, data: WeightedDataset, hyperparameters: Hyperparameters, policy: DisclosurePolicy
    ) -> Iterator[None]:
        """Continue training from the current state indefinitely, and yield after each epoch."""
        raise NotImplementedError


class NeuralBackbone(Backbone):
    """A backbone that is trained with Adam on shuffled minibatches."""

    def compute_loss(self, batch: WeightedDataset, hyperparameters: Hyperparameters) -> Tensor:
        return compute_squared_error(self.predict_batch(batch.inputs), batch)

    def iter_epochs(
        self, data: WeightedDataset, hyperparameters: Hyperparameters, policy: DisclosurePolicy
    ) -> Iterator[None]:
        weights = data.weights / data.weights.mean()
        data = WeightedDataset(cast_for_training(data.inputs), data.target, weights)
        optimizer = Adam(self)
        while True:
            self.train()
            order = torch.randperm(len(data), device=data.target.device)
            for indices in order.split(hyperparameters.batch):
                loss = self.compute_loss(data.select_rows(indices), hyperparameters)
                loss.backward()
                optimizer.step(hyperparameters.learning_rate)
            if not loss.isfinite():
                raise TnflError(DIVERGENCE_MESSAGE)
            yield


def compute_squared_error(predicted: Tensor, batch: WeightedDataset) -> Tensor:
    """Return the weighted mean squared error (equation 14 of the paper)."""
    return (batch.weights * (predicted - batch.target).square()).mean()
