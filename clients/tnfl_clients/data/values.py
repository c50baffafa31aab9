"""Reading of an assay's values: in blocks, with replicates averaged and on one scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from tnfl_clients.data import sentinels, value_types
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.disk_matrix import DiskBackedMatrix
from tnfl_clients.data.identifiers import CPG, ENSEMBL, detect_identifier_type
from tnfl_clients.data.source import AnnotatedAssay
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.data.value_types import CONVERTED_TYPES, PER_MILLION_TYPES, ValueType
from tnfl_strategies.protocol.errors import TnflError, format_names

MAX_FEATURES = 12_000
"""Maximum number of features in a clock, unless --screen sets it."""
MAX_VALUES_IN_MEMORY = 2**27
MIN_ZERO_FRACTION = 0.02
"""Fraction of a sample's betas from which zeros are codes. Background subtraction gives fewer."""
_DEFAULT_CONFIG = DataConfig()


def read_values(
    source: AnnotatedAssay,
    metadata: pd.DataFrame,
    names: list[str],
    report: ValidationReport,
    expected_type: ValueType | None = None,
    config: DataConfig = _DEFAULT_CONFIG,
    as_written: bool = False,
) -> Dataset:
    """Read the samples in `metadata`, convert their values and mask missing-value codes.

    `names` has one name for each feature of the assay, or "" to skip it. `expected_type` is a
    clock's value type. With `as_written`, no value is changed.
    """
    features = list(dict.fromkeys(filter(None, names)))
    values: np.ndarray | DiskBackedMatrix
    if len(features) > MAX_FEATURES and len(features) * len(metadata) > MAX_VALUES_IN_MEMORY:
        values = DiskBackedMatrix(len(metadata), features)
    else:
        # Sorted, so that the order of the file's columns has no effect.
        features.sort()
        values = np.empty((len(features), len(metadata)), np.float32).T
    dataset = Dataset(metadata, features, values)
    if not features:
        return dataset
    is_exempt = np.array([bool(config.keep) and config.is_kept(name) for name in features])
    is_masked = _fill_values(dataset, source, names, None if as_written else is_exempt)
    report.warnings += source.assay.notes
    if as_written:
        return dataset
    reason = "infinite values and codes such as -9 or 999"
    _report_masked_values(dataset, is_masked, reason, source.name, report)
    types = _detect_input_types(dataset, source, expected_type, config)
    if not config.value_type:
        report.inferred_options.setdefault(source.name, {})["value_type"] = " and ".join(
            sorted(set(types))
        )
    dataset = _convert_values(dataset, types, source.name, expected_type, report)
    is_masked = _mask_zeros(dataset, is_exempt)
    _report_masked_values(dataset, is_masked, "zeros", source.name, report)
    return dataset


def _detect_input_types(
    dataset: Dataset, source: AnnotatedAssay, expected_type: ValueType | None, config: DataConfig
) -> np.ndarray:
    """Return each sample's type: from the option, from the file format or from its values."""
    declared_type, features = source.assay.value_type, dataset.features
    uniform_type: str = config.value_type or "as-given"
    if config.value_type or expected_type == "as given":
        return np.full(len(dataset), uniform_type, object)
    if detect_identifier_type(features) is CPG:
        probes = [*filter(CPG.fullmatch, features[:: len(features) // 1000 + 1])]
        centers = dataset.get_metadata_column("center")
        return value_types.detect_methylation_types(dataset.select_features(probes), centers)
    is_expected = expected_type in PER_MILLION_TYPES or declared_type in ("counts", "tpm", "fpkm")
    subset = dataset[:: len(dataset) // 32 + 1].array
    if not value_types.has_read_counts(subset, features, is_expected):
        return np.full(len(dataset), uniform_type, object)
    if declared_type in ("counts", "tpm", "fpkm"):
        return np.full(len(dataset), declared_type, object)
    rows = (dataset[index : index + 1].array[0] for index in range(len(dataset)))
    types = pd.Series([*map(value_types.detect_expression_type, rows)], dtype=object)
    # FPKM is the residual class, so a minority of such samples follows its center.
    majority = types.groupby(dataset.get_metadata_column("center")).transform(
        lambda group: group.mode()[0]
    )
    return types.mask(types == "fpkm", majority).to_numpy()


def _convert_values(
    dataset: Dataset,
    types: np.ndarray,
    file_name: str,
    expected_type: ValueType | None,
    report: ValidationReport,
) -> Dataset:
    """Convert the values in place, and return the dataset with its value type."""
    converted_types = {CONVERTED_TYPES[name] for name in types}
    if converted_types == {"counts", "tpm"}:
        raise TnflError(
            f"{file_name} has samples with read counts and samples with TPM or FPKM, which are "
            "divided by gene length. Provide one type, or set it with --value-type."
        )
    value_type = max(converted_types)
    if {expected_type, value_type} == {"counts", "tpm"}:
        descriptions = {"counts": "read counts", "tpm": "TPM or FPKM"}
        raise TnflError(
            f"{file_name} holds {descriptions[value_type]}, but the clock was trained on "
            f"{descriptions[str(expected_type)]}. Division by gene length would bias the "
            f"predictions. Provide that type, or pass --value-type {expected_type} if the file "
            "holds it."
        )
    for name in sorted(set(types) & set(value_types.CONVERSION_MESSAGES)):
        scope = " in some samples" * (len(set(types)) > 1 and value_type == "betas")
        report.add_warning(f"In {file_name}, {value_types.CONVERSION_MESSAGES[name]}{scope}.")
    if value_type == "betas" and set(types) != {"betas"}:
        is_unknown = types == "as-given"
        if is_unknown.any():
            sample_ids = format_names(dataset.get_metadata_column("sample_id")[is_unknown])
            add_message = report.add_error if expected_type is None else report.add_warning
            add_message(
                f"In {file_name}, some samples are on another scale than betas, M values or "
                "percentages, and cannot be used. Convert them, or set --value-type.",
                f"See samples {sample_ids}.",
            )
        is_probe = value_types.find_probes(dataset.features)
        is_probe |= not is_probe.any()

        def convert_probes(values: np.ndarray, rows: slice) -> None:
            value_types.convert_to_betas(values, types[rows], is_probe)
            values[is_unknown[rows]] = np.nan

        _update_values(dataset, convert_probes)
    elif value_type in PER_MILLION_TYPES:
        totals = np.empty(len(dataset))

        def scale_to_million(values: np.ndarray, rows: slice) -> None:
            totals[rows] = total = np.nansum(values, 1, np.float64)
            values *= (1e6 / np.where(total > 0, total, np.nan)).astype(np.float32)[:, None]

        _update_values(dataset, scale_to_million)
        metadata = dataset.metadata.assign(**{value_types.LIBRARY_SIZE_COLUMN: totals})
        dataset = replace(dataset, metadata=metadata)
    return replace(dataset, value_type=value_type)


def _mask_zeros(dataset: Dataset, is_exempt: np.ndarray) -> np.ndarray:
    """Set zeros that stand for missing values to NaN. Return which features changed."""
    is_masked = np.zeros(len(dataset.features), bool)
    if dataset.value_type == "as given" and isinstance(dataset.values, np.ndarray):
        if detect_identifier_type(dataset.features) is not ENSEMBL:
            is_masked[sentinels.find_zero_coded_features(dataset.values)] = True
        for index in np.flatnonzero(is_masked := is_masked & ~is_exempt):
            dataset.values[dataset.values[:, index] == 0, index] = np.nan
    elif dataset.value_type == "betas":

        def mask_zeros(values: np.ndarray, _: slice) -> None:
            is_zero = (values == 0) & ~is_exempt
            rows = np.flatnonzero(is_zero.sum(1) >= MIN_ZERO_FRACTION * values.shape[1])
            # Sequencing gives true zeros as well as exact ones, which arrays do not.
            for row in rows[~(values[rows] == 1).any(1)]:
                values[row, is_zero[row]] = np.nan
                is_masked[is_zero[row]] = True

        _update_values(dataset, mask_zeros)
    return is_masked


def _report_masked_values(
    dataset: Dataset, is_masked: np.ndarray, kind: str, file_name: str, report: ValidationReport
) -> None:
    if names := [dataset.features[index] for index in np.flatnonzero(is_masked)]:
        report.add_warning(
            f"In {file_name}, {kind} are treated as missing in {format_names(names)}. "
            "--keep uses a column's finite values as they are."
        )


def _update_values(dataset: Dataset, transform: Callable[[np.ndarray, slice], None]) -> None:
    """Apply `transform(values, rows)` in place, to all rows at once or block by block."""
    if isinstance(dataset.values, DiskBackedMatrix):
        dataset.values.update(transform)
    else:
        transform(dataset.values, slice(None))


def _fill_values(
    dataset: Dataset, source: AnnotatedAssay, names: list[str], is_exempt: np.ndarray | None
) -> np.ndarray:
    """Copy the assay's values into `dataset`. Return the features in which codes were masked."""
    values, feature_indices = dataset.values, {n: i for i, n in enumerate(dataset.features)}
    destinations = np.array([feature_indices.get(name, -1) for name in names], int)
    selected = np.flatnonzero(destinations >= 0)
    replicated = np.flatnonzero(np.bincount(destinations[selected]) > 1)
    sums, counts = np.zeros((2, len(replicated), len(dataset)), np.float32)
    is_first = np.zeros(len(names), bool)
    is_first[selected[np.unique(destinations[selected], return_index=True)[1]]] = True
    is_masked = np.zeros(len(dataset.features), bool)
    for indices, sample_indices, block in source.assay.iter_blocks(selected):
        rows, columns = dataset.metadata.index.get_indexer(sample_indices), destinations[indices]
        order = np.argsort(rows)[(rows < 0).sum() :]
        rows = rows[order]
        # The memory layout is preserved, since a transposition costs more than all other steps.
        block = block.take(order, 1) if block.flags.c_contiguous else block.T.take(order, 0).T
        if is_exempt is not None:
            is_masked[columns[sentinels.mask_sentinel_values(block, is_exempt[columns])]] = True
        if (is_replicate := np.isin(columns, replicated)).any():
            cells = np.searchsorted(replicated, columns[is_replicate])[:, None], rows
            np.add.at(sums, cells, np.nan_to_num(block[is_replicate]))
            np.add.at(counts, cells, ~np.isnan(block[is_replicate]))
            columns, block = columns[is_first[indices]], block[is_first[indices]]
        if not block.size:
            continue
        if isinstance(values, DiskBackedMatrix):
            values[rows].write(columns[0], block.T)
        else:
            values.T[columns if len(rows) == len(dataset) else np.ix_(columns, rows)] = block
    if len(replicated):
        means = (sums / np.where(counts, counts, np.nan)).T

        def write_means(block: np.ndarray, rows: slice) -> None:
            block[:, replicated] = means[rows]

        _update_values(dataset, write_means)
    return is_masked
