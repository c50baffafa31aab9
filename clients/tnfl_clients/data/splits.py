"""A center's samples, split by subject for training, tuning, calibration and testing."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import SPLIT_INDEX_COLUMN, Dataset
from tnfl_clients.data.source import ROLE_COLUMNS
from tnfl_clients.privacy.policy import DisclosurePolicy

Split = Literal["train", "tune", "calibrate", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


@dataclass(frozen=True)
class SiteDataset:
    """One center's samples, sorted by split, so that each split is a view.

    `column_roles` has the file, column, role and reason of each column of the center's files.
    It names no sample. The centers of one file share it.
    """

    name: str
    dataset: Dataset
    data_config: DataConfig
    column_roles: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=ROLE_COLUMNS), repr=False
    )

    def get_split(self, first: Split, last: Split | None = None) -> Dataset:
        """Return the samples of the splits from `first` to `last`, inclusive."""
        split_indices = self.dataset.metadata[SPLIT_INDEX_COLUMN].to_numpy()
        bounds = [SPLITS.index(first), SPLITS.index(last or first) + 1]
        return self.dataset[slice(*np.searchsorted(split_indices, bounds))]

    @property
    def validation(self) -> Dataset:
        return self.get_split("tune", "calibrate")


def concatenate_centers(centers: Sequence[SiteDataset]) -> Dataset:
    """Return one dataset, ordered by center, in which no two centers share a subject id."""
    return _concatenate_datasets([center.dataset for center in centers])


def split_by_center(dataset: Dataset, config: DataConfig) -> list[SiteDataset]:
    """Return views of the centers in a dataset that is sorted by center and split."""
    return [
        SiteDataset(center, dataset[rows[0] : rows[-1] + 1], config)
        for center, rows in dataset.metadata.groupby("center").indices.items()
    ]


def pool_centers(centers: Sequence[SiteDataset]) -> SiteDataset:
    """Return all samples as one center. Each sample stays in its split."""
    parts = [center.get_split(split) for split in SPLITS for center in centers]
    return SiteDataset("pooled", _concatenate_datasets(parts), centers[0].data_config)


def repartition(
    dataset: Dataset, center: pd.Series, seed: int, policy: DisclosurePolicy
) -> Dataset:
    """Assign the samples to other centers. Each stays in training, validation or test."""
    splits = np.array(["train", "validation", "validation", "test"])
    split = splits[dataset.metadata[SPLIT_INDEX_COLUMN]]
    metadata = assign_splits(dataset.metadata.assign(center=center, split=split), seed, policy)
    return replace(dataset, metadata=metadata, values=dataset.array.T.take(metadata.index, 1).T)


def assign_fold(
    center: SiteDataset, fold: int, folds: int, seed: int, policy: DisclosurePolicy
) -> SiteDataset:
    """Use one of `folds` groups of subjects for testing, and 1/8 of the rest for validation."""
    metadata = center.dataset.metadata.reset_index(drop=True)
    subjects = _create_rng(center.name, seed).permutation(np.sort(metadata["subject_id"].unique()))
    is_test = np.arange(len(subjects)) % folds == fold
    splits = np.select([is_test, np.cumsum(~is_test) % 8 == 0], ["test", "validation"], "train")
    split = metadata["subject_id"].map(dict(zip(subjects, splits, strict=True)))
    metadata = assign_splits(metadata.assign(split=split), seed, policy)
    dataset = replace(center.dataset[metadata.index.to_numpy()], metadata=metadata)
    return replace(center, dataset=dataset)


def assign_splits(metadata: pd.DataFrame, seed: int, policy: DisclosurePolicy) -> pd.DataFrame:
    """Return `metadata` with split indices, in an order that is independent of the file's."""
    metadata = metadata.sort_values(["center", "sample_id"])
    metadata[SPLIT_INDEX_COLUMN] = pd.concat(
        _draw_split_indices(rows, _create_rng(center, seed), policy)
        for center, rows in metadata.groupby("center")
    )
    return metadata.sort_values(["center", SPLIT_INDEX_COLUMN, "sample_id"])


def _draw_split_indices(
    metadata: pd.DataFrame, rng: np.random.Generator, policy: DisclosurePolicy
) -> pd.Series:
    """Split 70:10:20 by subject unless there is a split column, then halve the validation set."""
    subject_ids, split = metadata["subject_id"], metadata.get("split")
    if split is None:
        subjects = rng.permutation(subject_ids.unique())
        fraction = np.arange(len(subjects)) / len(subjects)
        splits = np.select([fraction < 0.7, fraction < 0.8], ["train", "validation"], "test")
        split = subject_ids.map(dict(zip(subjects, splits, strict=True)))
    validation = rng.permutation(subject_ids[split == "validation"].unique())
    tuning_count = len(validation) // 2 if len(validation) >= 2 * policy.min_cell_size else 0
    is_tuning = subject_ids.isin(validation[:tuning_count])
    return split.replace("validation", "calibrate").mask(is_tuning, "tune").map(SPLITS.index)


def _create_rng(center: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(center.encode())])


def _concatenate_datasets(parts: Sequence[Dataset]) -> Dataset:
    features = sorted({name for part in parts for name in part.features})
    metadata = pd.concat([part.metadata for part in parts], ignore_index=True).fillna("")
    metadata["subject_id"] = metadata.groupby(["center", "subject_id"]).ngroup()
    values = np.empty((len(metadata), len(features)), np.float32, order="F")
    np.concatenate([part.select_features(features) for part in parts], out=values)
    return Dataset(metadata, features, values, max(part.value_type for part in parts))
