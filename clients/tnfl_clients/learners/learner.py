"""Learners: the state that is passed along the route, and how one site updates it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.learners import model_selection, residual_network
from tnfl_clients.learners.closed_form import REGULARIZATION_GRID, TargetPosterior, average_configs
from tnfl_clients.learners.cvae_replay import CvaeReplay
from tnfl_clients.learners.gaussian_replay import GaussianReplay
from tnfl_clients.learners.replay import ReplayGenerator
from tnfl_clients.models.agemoe import AgeMoE
from tnfl_clients.models.backbone import DIVERGENCE_MESSAGE, Backbone
from tnfl_clients.models.registry import create_model
from tnfl_clients.preprocessing.preprocessor import PreparedDataset, Preprocessor, WeightedDataset
from tnfl_clients.privacy import auc_budget
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import (
    Arrays,
    add_prefix,
    convert_to_arrays,
    select_prefix,
    serialize_arrays,
)
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.hyperparameters import Hyperparameters

RESIDUAL_SCALES = (0.5, 0.0, 0.25, 0.75, 1.0)
"""Candidates for `AgeMoE.residual_scale`. The first is the default."""
MAX_DISTILLATION_VALUES, MAX_REPLAY_VALUES = 2**21, 2**25
"""Budgets for rows times columns of synthetic data."""


@dataclass(frozen=True)
class LocalData:
    """One site's rows. `validation` consists of the `tune` rows and the calibration rows."""

    train: PreparedDataset
    tune: PreparedDataset
    validation: PreparedDataset


@dataclass(frozen=True)
class HopContext:
    """`route_fraction` runs from 0 at the first hop to 1 at the last."""

    route_fraction: float = 1.0
    is_first_visit: bool = True

    @property
    def is_last(self) -> bool:
        return self.route_fraction == 1


class Learner(ABC):
    """A model and its replay generator. A subclass implements one training algorithm in `_fit`."""

    replay_acceptance_rate: float | None = None
    """The fraction of synthetic rows that passed the consistency filter in this hop, if any."""

    def __init__(
        self, config: TrainingConfig, preprocessor: Preprocessor, device: torch.device
    ) -> None:
        self.config, self.hyperparameters = config, config.hyperparameters
        self.preprocessor = preprocessor
        self.model = create_model(preprocessor, config.architecture).to(device)
        self.replay: ReplayGenerator | None = None
        if config.replay_kind == "moments":
            self.replay = GaussianReplay(preprocessor.schema, device)
        elif config.replay_kind == "cvae" and config.method == "tnfl":
            self.replay = CvaeReplay(preprocessor.schema, self.hyperparameters, device)

    def partial_fit(self, data: LocalData, hop: HopContext, policy: DisclosurePolicy) -> None:
        """Update the state with one site's `data`, within the limits of its `policy`."""
        self._fit(data, hop, policy)
        if not all(np.isfinite(array).all() for array in self.get_state().values()):
            raise TnflError(DIVERGENCE_MESSAGE)

    def get_state(self) -> Arrays:
        """Return everything that the next site receives."""
        replay_state = self.replay.get_state() if self.replay else {}
        return add_prefix("model", self.model.get_state()) | add_prefix("replay", replay_state)

    def set_state(self, state: Arrays) -> None:
        self.model.set_state(select_prefix("model", state))
        if self.replay:
            self.replay.set_state(select_prefix("replay", state))

    def to_bytes(self) -> bytes:
        return serialize_arrays(self.get_state())

    def export_model(self) -> Backbone:
        """Return the model, which is the only part of the state that the last site releases."""
        return self.model

    @abstractmethod
    def _fit(self, data: LocalData, hop: HopContext, policy: DisclosurePolicy) -> None: ...

    def _sample_replay(self, row_count: int, total_weight: int) -> WeightedDataset:
        assert self.replay
        target = self.replay.sample_targets(row_count)
        weights = torch.full_like(target, total_weight / row_count)
        return WeightedDataset(self.replay.sample_inputs(target), target, weights)


class FilteredReplayLearner(Learner):
    """The paper's algorithm (equations 5 and 22-28). Without a generator, it only fine-tunes."""

    @override
    def _fit(self, data: LocalData, hop: HopContext, policy: DisclosurePolicy) -> None:
        train: WeightedDataset = data.train
        count = compute_replay_count(len(train), hop.route_fraction, self.hyperparameters)
        if self.replay and self.replay.target_histogram.subject_count and count:
            synthetic = self._sample_replay(count, count)
            predicted = self.model.predict(synthetic.inputs)
            mask = compute_consistency_mask(predicted, synthetic.target, self.hyperparameters)
            if mask.any():
                train = train.concatenate(synthetic.select_rows(mask.nonzero()[:, 0]))
            self.replay_acceptance_rate = float(mask.float().mean())
        model_selection.fit_with_early_stopping(
            self.model, train, data.validation, self.hyperparameters, policy
        )
        # Moments must count no row twice, and the generator of the last hop is never released.
        should_refit = hop.is_first_visit or self.config.replay_kind == "cvae"
        if self.replay and should_refit and not hop.is_last:
            self.replay.partial_fit(data.train, data.tune, policy)


class WeightedReplayLearner(Learner):
    """Replay has the weight of all earlier subjects, in training and in early stopping.

    A revisit changes nothing, because the replay already represents the site's rows.
    """

    replay: GaussianReplay

    @override
    def _fit(self, data: LocalData, hop: HopContext, policy: DisclosurePolicy) -> None:
        if not hop.is_first_visit:
            return
        train: WeightedDataset = data.train
        tune: WeightedDataset = data.tune
        if earlier_count := self.replay.subject_count:
            max_count = max(MAX_REPLAY_VALUES // train.inputs.shape[1], 1024)
            count = min(max(earlier_count, 4096), max_count)
            tune = replace(tune, weights=tune.weights * (train.weights.sum() / tune.weights.sum()))
            train = train.concatenate(self._sample_replay(count, earlier_count))
            tune = tune.concatenate(self._sample_replay(count // 4, earlier_count))
        model_selection.fit_with_early_stopping(
            self.model, train, tune, self.hyperparameters, policy
        )
        if not hop.is_last:
            self.replay.partial_fit(data.train, data.tune, policy)


class ClosedFormLearner(Learner):
    """The default: a linear path derived from the Gaussian replay, plus a residual network.

    A revisit changes nothing, because the replay already represents the site's rows.
    """

    model: AgeMoE
    replay: GaussianReplay

    def __init__(
        self, config: TrainingConfig, preprocessor: Preprocessor, device: torch.device
    ) -> None:
        super().__init__(config, preprocessor, device)
        self.error_sums = {
            "regularization": torch.zeros(2, len(REGULARIZATION_GRID), dtype=torch.float64),
            "residual_scale": torch.zeros(2, len(RESIDUAL_SCALES), dtype=torch.float64),
        }

    @override
    def get_state(self) -> Arrays:
        return super().get_state() | add_prefix("error_sums", convert_to_arrays(self.error_sums))

    @override
    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self.error_sums = {
            k: torch.tensor(v) for k, v in select_prefix("error_sums", state).items()
        }

    @override
    def _fit(self, data: LocalData, hop: HopContext, policy: DisclosurePolicy) -> None:
        if not hop.is_first_visit:
            return
        model, replay, tune = self.model, self.replay, data.tune
        train = self._replace_excess_features(data.train, policy)
        synthetic = train.inputs[:0]
        if replay.subject_count:
            count = min(max(MAX_DISTILLATION_VALUES // replay.feature_count, 1024), 8192)
            synthetic = replay.sample_inputs(replay.sample_targets(count))
        replay.partial_fit(train, tune, policy)
        seen_count, total_count = replay.subject_count, self.preprocessor.schema.subject_count

        def accumulate_errors(name: str, errors: Tensor) -> None:
            # Early hops are down-weighted: their models say less about the final one.
            sums = model_selection.sum_paired_errors(errors, tune, seen_count / total_count)
            self.error_sums[name] = self.error_sums[name] + sums

        posterior = TargetPosterior(replay, self.preprocessor.tensors["partial"])
        if len(tune):
            accumulate_errors("regularization", posterior.compute_grid_errors(tune))
        weights = model_selection.compute_candidate_weights(self.error_sums["regularization"])
        regularization = average_configs(weights)
        if not self.error_sums["regularization"].any():
            regularization = replace(regularization, smoothing=replay.select_smoothing())
        posterior.set_linear_weights(regularization, model)

        max_epochs = auc_budget.compute_max_epochs(total_count, policy.max_auc)
        residual_network.fit_residual_network(
            model, train, tune, synthetic, seen_count, total_count, self.hyperparameters, max_epochs
        )
        if len(tune):
            errors = residual_network.compute_scale_errors(model, tune, RESIDUAL_SCALES)
            accumulate_errors("residual_scale", errors)
        index = model_selection.select_candidate(self.error_sums["residual_scale"])
        model.residual_scale.fill_(RESIDUAL_SCALES[index])

    def _replace_excess_features(
        self, train: PreparedDataset, policy: DisclosurePolicy
    ) -> PreparedDataset:
        """Replace the weakest features that `policy.max_auc` does not allow with simulated values.

        They are drawn from the released correlations, so they add no information about a subject.
        This affects only hops that have few subjects so far.
        """
        schema, site_count = self.preprocessor.schema, int(train.subject_index.max()) + 1
        seen_count, feature_count = self.replay.subject_count + site_count, len(schema.features)
        limit = auc_budget.limit_contribution(feature_count, site_count, seen_count, policy.max_auc)
        if limit.feature_count == feature_count:
            return train
        correlation = self.preprocessor.tensors["trend"].to(train.inputs)
        columns = correlation.abs().argsort(descending=True, stable=True)[limit.feature_count :]
        inputs, slopes = train.inputs.clone(), correlation[columns]
        target = (train.target[:, None] - schema.target_mean) / schema.target_sd
        noise = torch.randn_like(inputs[:, columns])
        inputs[:, columns] = target * slopes + noise * (1 - slopes**2).sqrt()
        return replace(train, inputs=inputs)


def create_learner(
    config: TrainingConfig, preprocessor: Preprocessor, device: torch.device
) -> Learner:
    """Return an untrained learner of the algorithm that `config` selects."""
    if config.uses_closed_form:
        return ClosedFormLearner(config, preprocessor, device)
    if config.uses_cumulative_replay:
        return WeightedReplayLearner(config, preprocessor, device)
    return FilteredReplayLearner(config, preprocessor, device)


def compute_replay_count(
    row_count: int, route_fraction: float, hyperparameters: Hyperparameters
) -> int:
    """Return the number of synthetic rows. Their ratio to `row_count` is linear along the route."""
    first, last = hyperparameters.replay_first, hyperparameters.replay_last
    return int(row_count * (first + (last - first) * route_fraction))


def compute_consistency_mask(
    predicted: Tensor, target: Tensor, hyperparameters: Hyperparameters
) -> Tensor:
    """Return the rows that pass the prediction-consistency filter (equation 23)."""
    return (predicted - target).abs() <= hyperparameters.replay_tolerance
