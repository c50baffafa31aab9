"""Sample metadata with one matrix of feature values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tnfl_clients.data import format1
from tnfl_clients.data.disk_matrix import DiskBackedMatrix
from tnfl_clients.data.value_types import LIBRARY_SIZE_COLUMN, ValueType

MAX_ROW_MISSING_FRACTION = 0.5
"""A sample with a larger fraction of missing values is excluded from training and prediction."""
TARGET_COLUMN = "age"
"""Metadata column of any target. It has the name of the label that users set with `--label`."""
SPLIT_INDEX_COLUMN = "role"
"""Metadata column with each sample's index into `splits.SPLITS`."""


@dataclass(frozen=True)
class Dataset:
    """`values` has shape (n_samples, n_features), with NaN for a missing value."""

    metadata: pd.DataFrame
    features: list[str]
    values: np.ndarray | DiskBackedMatrix
    value_type: ValueType = "as given"

    def __len__(self) -> int:
        return len(self.metadata)

    def __getitem__(self, rows: slice | np.ndarray) -> Dataset:
        return replace(self, metadata=self.metadata.iloc[rows], values=self.values[rows])

    @property
    def target(self) -> np.ndarray:
        return self.metadata[TARGET_COLUMN].to_numpy(float)

    @property
    def subject_index(self) -> np.ndarray:
        """The zero-based index of each sample's subject."""
        return pd.factorize(self.metadata["subject_id"])[0]

    @property
    def subject_count(self) -> int:
        return self.metadata["subject_id"].nunique()

    @property
    def array(self) -> np.ndarray:
        """All values, in memory."""
        return self.values.read() if isinstance(self.values, DiskBackedMatrix) else self.values

    def compute_digest(self) -> str:
        """Return a SHA-256 digest of the metadata, splits, feature names and values."""
        return format1.compute_dataset_digest(
            self.metadata,
            self.features,
            self.iter_column_blocks(),
            target_column=TARGET_COLUMN,
            split_index_column=SPLIT_INDEX_COLUMN,
            library_size_column=LIBRARY_SIZE_COLUMN,
        )

    def get_metadata_column(self, label: str) -> np.ndarray:
        """Return the values of `label`, or empty strings if the metadata lack it."""
        if label not in self.metadata:
            return np.full(len(self), "", object)
        return self.metadata[label].to_numpy(object)

    def group_by_center_and_tissue(self) -> list[np.ndarray]:
        """Return the row indices of each combination of center and tissue."""
        keys = ["center", self.get_metadata_column("tissue")]
        return list(self.metadata.groupby(keys).indices.values())

    def iter_column_blocks(self) -> Iterator[np.ndarray]:
        """Yield all values in blocks of columns that fit in memory."""
        if isinstance(self.values, DiskBackedMatrix):
            return self.values.iter_column_blocks()
        return iter([self.values])

    def select_features(self, features: Sequence[str]) -> np.ndarray:
        """Return the values of `features`, with NaN for those that the dataset lacks."""
        if features == self.features:
            return self.array
        if isinstance(self.values, DiskBackedMatrix):
            return self.values.select_features(features)
        indices = pd.Index(self.features).get_indexer(features)
        selected = self.values.T[indices]
        selected[indices < 0] = np.nan
        return selected.T
