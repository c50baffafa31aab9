"""Selection of alpha and the filter on inner folds, and export of the clock."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tnfl_clients.clock import GLOBAL_MODEL_KEY, ClockModel, load_model
from tnfl_clients.hardware import seed_torch
from tnfl_clients.matmul import cast_for_training
from tnfl_dann.model import DannDataset
from tnfl_dann.trainer import FoldModel, Trainer
from tnfl_flower.experiments.dann.checkpoints import CheckpointStore
from tnfl_flower.experiments.dann.config import Candidate, DannConfig
from tnfl_flower.experiments.dann.training_set import TrainingSet
from tnfl_flower.provenance import get_package_versions
from tnfl_strategies.protocol.hyperparameters import ModelConfig
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress

MAX_FIRST_LAYER_WEIGHTS = {"cpu": 2**24, "cuda": 2**28}
"""Bounds the number of folds that train together, by device type."""


@dataclass(frozen=True)
class DannSearchResult:
    """`candidates` were trained on `train_masks`, and `final_models` on folds of all studies."""

    training_set: TrainingSet
    config: DannConfig
    train_masks: np.ndarray
    candidates: dict[Candidate, list[FoldModel]]
    selected: Candidate
    final_models: list[FoldModel]

    def build_clock(self, models: Sequence[FoldModel] = ()) -> ClockModel:
        """Return the mean of `models` (default: the final ones), on the features that they use."""
        models, weights = models or self.final_models, {}
        for i, layers in enumerate(zip(*(model.layers for model in models), strict=True)):
            weights[f"weights.{i}"], weights[f"biases.{i}"] = map(
                torch.stack, zip(*layers, strict=True)
            )
        is_used = weights["weights.0"].flatten(0, 1).ne(0).any(0)
        is_used[0] |= ~is_used.any()
        weights["weights.0"] = weights["weights.0"][..., is_used]
        widths = tuple(len(bias) for _, bias in models[0].layers)
        model_config = ModelConfig(backbone="dann", skip=False, members=len(models), layers=widths)
        preprocessor = self.training_set.preprocessor.select_features(is_used)
        provenance = self.config.model_dump(mode="json") | {
            "method": "dann",
            "route": [],
            "attributes": list(self.training_set.attributes),
            "alpha": models[0].alpha,
            "filter": models[0].gates is not None,
            "versions": get_package_versions(),
        }
        ensemble = load_model(preprocessor, model_config, weights)
        return ClockModel(
            preprocessor, model_config, {GLOBAL_MODEL_KEY: ensemble}, None, provenance
        )


def compute_mean_error(models: Sequence[FoldModel]) -> float:
    """Return the mean of the folds' validation errors."""
    return float(np.mean([model.error for model in models]))


def fit_dann(
    training_set: TrainingSet,
    config: DannConfig,
    device: torch.device,
    checkpoints: CheckpointStore,
    progress: ProgressCallback = ignore_progress,
    for_new_studies: bool = True,
) -> DannSearchResult:
    """Train every candidate of `config` on inner folds, and select one by validation error.

    With `for_new_studies`, several candidates and three or more studies, the folds hold out whole
    studies, and the selected candidate is trained again on folds of subjects.
    """
    hyperparameters = config.build_hyperparameters()
    one_hots = [
        row[:, None] == np.arange(row.max() + 1) for row in training_set.attributes.values()
    ]
    class_counts, x = [one_hot.shape[1] for one_hot in one_hots], training_set.x.to(device)
    target, one_hot = x.new_tensor(training_set.target), x.new_tensor(np.hstack(one_hots))

    def train_grid(masks: np.ndarray, alphas: list[float], has_filter: bool) -> list[FoldModel]:
        names, preposition = (
            ", ".join(map("{:g}".format, alphas)),
            "with" if has_filter else "without",
        )
        progress(f"  {len(masks)} folds, alpha {names}, {preposition} the filter")
        inputs = cast_for_training(x) if has_filter or not hyperparameters.components else x
        width = min(hyperparameters.components, len(x)) or len(alphas) * hyperparameters.hidden[0]
        chunk_size = max(1, MAX_FIRST_LAYER_WEIGHTS[device.type] // (x.shape[1] * width))
        models: list[FoldModel] = []
        for start in range(0, len(masks), chunk_size):
            chunk = torch.tensor(masks[start : start + chunk_size], device=device)
            dataset = DannDataset(inputs, target, one_hot, class_counts, chunk)
            with seed_torch(config.seed, start):
                trainer = Trainer(
                    dataset, alphas, has_filter, hyperparameters, torch.initial_seed()
                )
                checkpoints.train_to_completion(trainer)
            models += trainer.export_models()
        return models

    # A fold that holds out a study needs two others to learn what studies have in common.
    by_study = for_new_studies and training_set.metadata["center"].nunique() > 2
    by_study &= len(config.alphas) * len(config.filter_choices) > 1
    masks = training_set.create_folds(config.inner_folds, config.seed, by_study)
    candidates = defaultdict(list)
    for has_filter in config.filter_choices:
        for model in train_grid(masks, config.alphas, has_filter):
            candidates[Candidate(model.alpha, has_filter)].append(model)
    selected = min(candidates, key=lambda candidate: compute_mean_error(candidates[candidate]))
    final_models = candidates[selected]
    if by_study:
        subject_masks = training_set.create_folds(config.inner_folds, config.seed, by_study=False)
        final_models = train_grid(subject_masks, [selected.alpha], selected.has_filter)
    return DannSearchResult(training_set, config, masks, dict(candidates), selected, final_models)
