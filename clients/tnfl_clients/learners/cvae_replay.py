"""The paper's replay generator: a CVAE that each site refits to its rows (equations 22 and 25)."""

import math

import torch
from torch import Tensor

from tnfl_clients.matmul import cast_for_training
from tnfl_clients.models.adam import Adam
from tnfl_clients.models.cvae import Cvae
from tnfl_clients.preprocessing.preprocessor import PreparedDataset
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.preprocessing.target_histogram import TargetHistogram
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import Arrays, add_prefix, convert_to_arrays, select_prefix
from tnfl_strategies.protocol.hyperparameters import Hyperparameters


class CvaeReplay:
    """A `ReplayGenerator`."""

    def __init__(
        self, schema: Schema, hyperparameters: Hyperparameters, device: torch.device
    ) -> None:
        self.cvae = Cvae(schema.input_count, schema.target_range, hyperparameters).to(device)
        self.hyperparameters, self.device = hyperparameters, device
        self.target_histogram = TargetHistogram()

    def partial_fit(
        self, train: PreparedDataset, tune: PreparedDataset, policy: DisclosurePolicy
    ) -> None:
        target = train.target.double().cpu().numpy()
        self.target_histogram = self.target_histogram.accumulate(
            target, train.subject_index, policy
        )
        inputs = cast_for_training(train.inputs)
        optimizer, batch_size = Adam(self.cvae), self.hyperparameters.cvae_batch
        for _ in range(self.hyperparameters.cvae_epochs):
            for rows in torch.randperm(len(train), device=self.device).split(batch_size):
                noise = torch.randn(len(rows), self.cvae.latent_size, device=self.device)
                # Adam is invariant to a constant factor, so only a partial batch needs a weight.
                weight = batch_size / len(rows)
                self.cvae.backward(inputs.index_select(0, rows), train.target[rows], noise, weight)
                optimizer.step(self.hyperparameters.cvae_learning_rate)

    def sample_targets(self, count: int) -> Tensor:
        """Sample equally many targets from each bin of the range seen so far."""
        (low, high), width = self.target_histogram.range, self.cvae.bin_width
        bins = torch.arange(math.floor(low / width), math.ceil(high / width), device=self.device)
        bins = bins[torch.randperm(len(bins))].repeat(count // len(bins) + 1)[:count]
        start, end = (bins * width).clamp(min=low), ((bins + 1) * width).clamp(max=high)
        return start + (end - start) * torch.rand(count, device=self.device)

    @torch.no_grad()
    def sample_inputs(self, target: Tensor) -> Tensor:
        return self.cvae.sample(target)

    @torch.no_grad()
    def score_samples(self, data: PreparedDataset) -> Tensor:
        zero_noise = data.target.new_zeros(len(data), self.cvae.latent_size)
        return -self.cvae.compute_loss(data.inputs, data.target, zero_noise)

    def get_state(self) -> Arrays:
        weights = add_prefix("cvae", convert_to_arrays(self.cvae.state_dict()))
        return weights | {"target_histogram": self.target_histogram.sums}

    def set_state(self, state: Arrays) -> None:
        weights = select_prefix("cvae", state)
        self.cvae.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
        self.target_histogram = TargetHistogram(state["target_histogram"])
