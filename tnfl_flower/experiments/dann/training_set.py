"""The pooled, preprocessed training rows of the DANN and its baselines."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.metadata import resolve_label
from tnfl_clients.data.value_types import PER_MILLION_TYPES
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.fitting import MIN_EXPRESSED_FRACTION, fit_preprocessor
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower.experiments.dann.config import DEFAULT_ATTRIBUTES, DannConfig
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

MAX_FEATURES = 25_000
MAX_CLASSES = 256
MIN_SUBJECTS = 2 * MIN_CELL_SIZE


@dataclass(frozen=True)
class TrainingSet:
    """`x` is (n_rows, n_features). `attributes` holds each row's class index, or -1 if missing."""

    metadata: pd.DataFrame
    preprocessor: Preprocessor
    x: Tensor
    target: np.ndarray
    attributes: dict[str, np.ndarray]

    @classmethod
    def from_dataset(cls, dataset: Dataset, data_config: DataConfig, config: DannConfig) -> Self:
        """Fit the preprocessor to `dataset` alone, and transform it."""
        if dataset.subject_count < MIN_SUBJECTS:
            raise TnflError(f"A DANN needs at least {MIN_SUBJECTS} subjects to train on.")
        preprocessor = _fit_pooled_preprocessor(dataset, data_config, config.preset == "paper")
        x, target = preprocessor.transform(dataset), np.array(dataset.target, float)
        return cls(dataset.metadata, preprocessor, x, target, _encode_attributes(dataset, config))

    def create_folds(self, fold_count: int, seed: int, by_study: bool) -> np.ndarray:
        """Return training masks (n_folds, n_rows) that hold out whole studies or whole subjects."""
        metadata = self.metadata
        if by_study:
            units, order = metadata["center"], metadata["center"].value_counts().index
        else:
            subjects = metadata.groupby("subject_id").agg({"center": "first", "age": "mean"})
            shuffled = subjects.sample(frac=1, random_state=np.random.default_rng(seed))
            units, order = metadata["subject_id"], shuffled.sort_values(["center", "age"]).index
        folds = np.arange(min(fold_count, len(order)))
        # Serpentine assignment gives folds of about equal size.
        assignment = np.resize([*folds, *folds[::-1]], len(order))
        return assignment[order.get_indexer(units)] != folds[:, None]


def _fit_pooled_preprocessor(dataset: Dataset, config: DataConfig, is_paper: bool) -> Preprocessor:
    """Fit one scaling for all tissues and sexes, since the model must not receive them as input."""
    strata = dataset.get_metadata_column("center") + "\n" + dataset.get_metadata_column("tissue")
    unlabeled = replace(dataset, metadata=dataset.metadata.assign(center=strata, sex="", tissue=""))
    statistics = FeatureStatistics().accumulate(
        unlabeled, dataset.features, include_logs=not is_paper, policy=DisclosurePolicy()
    )
    training_config = TrainingConfig(preset="paper-ukb" if is_paper else "default")
    expressed_fraction = 1 if is_paper else MIN_EXPRESSED_FRACTION
    fitted = fit_preprocessor(
        statistics, dataset.features, training_config, config, MAX_FEATURES, expressed_fraction
    )
    preprocessor = Preprocessor.from_fitted(fitted)
    if is_paper or dataset.value_type not in PER_MILLION_TYPES:
        return preprocessor
    # Log counts share a unit. Scaling each gene would amplify those that hardly vary.
    tensors, sd = dict(preprocessor.tensors), preprocessor.tensors["sd"]
    common_sd = float(sd.square().mean().sqrt())
    tensors |= {"sd": torch.full_like(sd, common_sd), "trend": tensors["trend"] * sd[0] / common_sd}
    return Preprocessor(preprocessor.schema.model_copy(update={"clip_threshold": None}), tensors)


def _encode_attributes(dataset: Dataset, config: DannConfig) -> dict[str, np.ndarray]:
    """Return the class indices of each attribute that has two or more classes."""
    names, attributes = config.attributes or DEFAULT_ATTRIBUTES, {}
    for name in names:
        cells = pd.Series(dataset.get_metadata_column(resolve_label(name)))
        cells = cells.astype(str).str.casefold()
        indices, classes = pd.factorize(cells.mask(cells.isin(["", "na"])), sort=True)
        if len(classes) > MAX_CLASSES:
            raise TnflError(f"The attribute {name!r} has more than {MAX_CLASSES} values.")
        if len(classes) > 1:
            attributes[name] = indices
    if not attributes:
        raise TnflError(
            f"The training rows do not differ in {format_names(names)}, so the adversary has "
            "nothing to predict. Name other columns with --attributes."
        )
    return attributes
