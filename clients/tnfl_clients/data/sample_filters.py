"""Samples that would bias a clock: mostly missing ones, and duplicates under another id."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tnfl_clients.data.dataset import MAX_ROW_MISSING_FRACTION, Dataset
from tnfl_clients.data.splits import assign_splits
from tnfl_clients.data.validation import ValidationReport
from tnfl_strategies.protocol.errors import format_names

MAX_MISSINGNESS_FEATURES, MAX_DUPLICATE_FEATURES = 400, 40
"""Numbers of evenly spaced features that the two checks examine."""
MIN_DISTINCT_VALUES = 10


def filter_samples(
    dataset: Dataset, file_name: str, seed: int, report: ValidationReport
) -> Dataset:
    """Exclude mostly missing samples, merge the subjects of duplicates, and redraw the splits."""
    step = len(dataset.features) // MAX_MISSINGNESS_FEATURES + 1
    values, metadata = dataset.select_features(dataset.features[::step]), dataset.metadata
    if (is_sparse := _find_sparse_samples(dataset, np.isnan(values))).any():
        report.add_warning(
            f"{report.policy.format_count(int(is_sparse.sum()), 'rows')} of {file_name} lack over "
            "half of their center's values, and are excluded.",
            f"See samples {format_names(metadata['sample_id'][is_sparse])}.",
        )
    hashes = _find_duplicates(dataset, values[:, :: values.shape[1] // MAX_DUPLICATE_FEATURES + 1])
    if len(hashes):
        report.add_warning(
            f"{report.policy.format_count(len(hashes), 'rows')} of {file_name} repeat another "
            "subject's values. Within a center they count as one subject. Across centers or a "
            "split column, they make the test error optimistic.",
            f"See samples {format_names(metadata['sample_id'][hashes.index])}.",
        )
        metadata = metadata.assign(subject_id=_merge_subjects(metadata, hashes))
    elif not is_sparse.any():
        return dataset
    metadata = assign_splits(metadata[~is_sparse], seed, report.policy)
    return replace(dataset[dataset.metadata.index.get_indexer(metadata.index)], metadata=metadata)


def _find_sparse_samples(dataset: Dataset, is_missing: np.ndarray) -> np.ndarray:
    """After mean imputation, such a sample would get the mean age and a large acceleration."""
    is_sparse = np.zeros(len(dataset), bool)
    for rows in dataset.group_by_center_and_tissue():
        missing = is_missing.T.take(rows, 1)
        measured = missing[np.count_nonzero(missing, 1) <= len(rows) / 2]
        is_sparse[rows] = np.count_nonzero(measured, 0) > MAX_ROW_MISSING_FRACTION * len(measured)
    return is_sparse


def _find_duplicates(dataset: Dataset, values: np.ndarray) -> pd.Series:
    """Return the hash of each sample whose target and values occur in several subjects."""
    rows = pd.DataFrame(values, dataset.metadata.index).assign(target=dataset.target)
    hashes = pd.util.hash_pandas_object(rows, index=False)
    is_repeated = hashes.duplicated(keep=False).to_numpy()
    # Rows of zeros or of a few codes are equal by chance.
    distinct_counts = (np.diff(np.sort(values[is_repeated]), axis=1) > 0).sum(1)
    hashes = hashes[is_repeated][distinct_counts >= MIN_DISTINCT_VALUES]
    subjects = dataset.metadata.loc[hashes.index].groupby(["center", "subject_id"]).ngroup()
    return hashes[subjects.groupby(hashes).transform("nunique") > 1]


def _merge_subjects(metadata: pd.DataFrame, hashes: pd.Series) -> pd.Series:
    """Give subjects with an equal sample, in one center and split, the smallest of their ids."""
    keys = [metadata[name] for name in ("center", "split") if name in metadata]
    subject_ids = metadata["subject_id"]
    first = subject_ids.groupby([*keys, hashes.astype(str).reindex(metadata.index)]).transform(
        "min"
    )
    return first.fillna(subject_ids).groupby([metadata["center"], subject_ids]).transform("min")
