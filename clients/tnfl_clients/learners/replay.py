"""The interface of replay generators."""

from typing import Protocol

from torch import Tensor

from tnfl_clients.preprocessing.preprocessor import PreparedDataset
from tnfl_clients.preprocessing.target_histogram import TargetHistogram
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import Arrays


class ReplayGenerator(Protocol):
    """A generative model of the inputs given the target, which is passed along the route."""

    target_histogram: TargetHistogram
    """The targets of all sites that have been fitted so far."""

    def partial_fit(
        self, train: PreparedDataset, tune: PreparedDataset, policy: DisclosurePolicy
    ) -> None:
        """Update the generator with one site's rows."""

    def sample_targets(self, count: int) -> Tensor: ...

    def sample_inputs(self, target: Tensor) -> Tensor:
        """Return one row of synthetic inputs for each value of `target`."""

    def score_samples(self, data: PreparedDataset) -> Tensor:
        """Return a score that is higher for likelier rows, for membership inference."""

    def get_state(self) -> Arrays: ...

    def set_state(self, state: Arrays) -> None: ...
