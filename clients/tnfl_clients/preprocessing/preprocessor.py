"""Feature selection and scaling of a clock: the public output of the statistics phase."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.io.table import BLOCK_VALUE_COUNT
from tnfl_clients.preprocessing.fitting import FittedPreprocessing
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.preprocessing.sufficient_statistics import LOG_OFFSETS
from tnfl_clients.privacy.grouping import compute_subject_weights
from tnfl_clients.serialization import (
    Arrays,
    Tensors,
    deserialize_tensors,
    read_header,
    serialize_tensors,
)


@dataclass(frozen=True)
class WeightedDataset:
    """Real or synthetic training rows. A weight of 1 corresponds to one subject.

    The columns of `inputs` are the standardized features, then one indicator for each level.
    """

    inputs: Tensor
    target: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.target)

    def select_rows(self, indices: Tensor) -> WeightedDataset:
        columns = self.inputs, self.target, self.weights
        return WeightedDataset(*(column.index_select(0, indices) for column in columns))

    def concatenate(self, other: WeightedDataset) -> WeightedDataset:
        return WeightedDataset(
            torch.cat([self.inputs, other.inputs]),
            torch.cat([self.target, other.target]),
            torch.cat([self.weights, other.weights]),
        )


@dataclass(frozen=True)
class PreparedDataset(WeightedDataset):
    """Rows of real subjects, which `subject_index` numbers from 0."""

    subject_index: np.ndarray


@dataclass(frozen=True)
class Preprocessor:
    """Converts a `Dataset` to model inputs. Each of the `tensors` has one column per feature.

    mean, sd: one row for all tissues pooled, then one row for each tissue.
    scale: 0 for raw values, else 1 + the index of the logarithm's offset in `LOG_OFFSETS`.
    trend: the correlation with the target, within tissues.
    partial: whether the sites that lack the feature hold over a tenth of the rows.
    encoded: whether the feature is an input of the AgeMoE encoder.
    """

    schema: Schema
    tensors: Tensors

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Arrays) -> Preprocessor:
        return cls(schema, {name: torch.from_numpy(array) for name, array in arrays.items()})

    @classmethod
    def from_fitted(cls, fitted: FittedPreprocessing) -> Preprocessor:
        return cls.from_arrays(*fitted)

    @classmethod
    def from_bytes(cls, data: bytes) -> Preprocessor:
        return cls(Schema.model_validate_json(read_header(data)), deserialize_tensors(data))

    def to_bytes(self) -> bytes:
        return serialize_tensors(self.tensors, self.schema.model_dump_json())

    def select_features(self, mask: Tensor) -> Preprocessor:
        features = list(compress(self.schema.features, mask.tolist()))
        tensors = {name: tensor[..., mask] for name, tensor in self.tensors.items()}
        return Preprocessor(self.schema.model_copy(update={"features": features}), tensors)

    def prepare(self, dataset: Dataset, device: torch.device) -> PreparedDataset:
        subject_index = dataset.subject_index
        target = torch.tensor(dataset.target, dtype=torch.float32, device=device)
        weights = target.new_tensor(compute_subject_weights(subject_index))
        return PreparedDataset(self.transform(dataset).to(device), target, weights, subject_index)

    def transform(self, dataset: Dataset) -> Tensor:
        """Return inputs of shape (n_rows, n_inputs).

        A missing value is imputed with the mean. An unknown level sets no indicator.
        """
        feature_count, threshold = len(self.schema.features), self.schema.clip_threshold
        inputs = torch.empty(len(dataset), self.schema.input_count)
        step = max(1, BLOCK_VALUE_COUNT // feature_count)
        for start in range(0, len(dataset), step):
            block = self.standardize(dataset[start : start + step]).nan_to_num_(0)
            if threshold:
                block.clamp_(-threshold, threshold)
            inputs[start : start + step, :feature_count] = block
        if levels := self.schema.levels:
            one_hot = [dataset.get_metadata_column(c)[:, None] == levels[c] for c in levels]
            inputs[:, feature_count:] = torch.from_numpy(np.hstack(one_hot))
        return inputs

    def standardize(self, dataset: Dataset) -> Tensor:
        """Return unclipped z-scores of shape (n_rows, n_features), with NaN for missing values."""
        x = torch.from_numpy(dataset.select_features(self.schema.features))
        if (log_mask := self.tensors["scale"] > 0).any():
            x = torch.where(log_mask, (x + self._log_offsets).clamp(min=0).log(), x)
        tissue_index: Tensor | int = 0
        if "tissue" in self.schema.levels:
            one_hot = dataset.get_metadata_column("tissue")[:, None] == self.schema.tissues
            tissue_index = torch.from_numpy(one_hot @ np.arange(1, one_hot.shape[1] + 1))
        return (x - self.tensors["mean"][tissue_index]).div_(self.tensors["sd"][tissue_index])

    @cached_property
    def _log_offsets(self) -> Tensor:
        return torch.tensor([0, *LOG_OFFSETS])[self.tensors["scale"]]
