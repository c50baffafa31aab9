"""Numeric columns that are no features: ids, batches, outcomes and other ages."""

import numpy as np

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.identifiers import detect_identifier_type, is_metadata_column
from tnfl_clients.data.metadata import is_biobank_export
from tnfl_clients.data.source import AnnotatedAssay
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.table import normalize_header

MIN_CODED_SAMPLES, MIN_NUMBERED_SAMPLES = 20, 100
KEEP_HINT = "--keep makes a column a feature."


def select_feature_names(
    source: AnnotatedAssay, config: DataConfig, report: ValidationReport
) -> list[str]:
    """Exclude the ignored features and those whose name is not a feature's. Return the names."""
    pairs = [*zip(source.feature_names, source.assay.features, strict=True)]
    if ignored := set(map(normalize_header, config.ignore)):
        names = {name for pair in pairs for name in pair if normalize_header(name) in ignored}
        source.exclude_features(names, "Named in --ignore.")
    if pattern := detect_identifier_type([*filter(None, source.feature_names)]):
        reason = "The name is not of the same identifier type as the other features."
        suspects = [pair for pair in pairs if not pattern.fullmatch(pair[0])]
    elif source.assay.is_user_table:
        reason = "The name is that of an id, batch, control, outcome or age."
        is_biobank = is_biobank_export(source.assay.sample_metadata)
        suspects = [pair for pair in pairs if is_metadata_column(pair[0], is_biobank)]
    else:
        return source.feature_names
    names = {name for name, header in suspects if name and not config.is_kept(name, header)}
    source.exclude_features(names, f"{reason} {KEEP_HINT}", report)
    return source.feature_names


def exclude_coded_columns(
    source: AnnotatedAssay, dataset: Dataset, config: DataConfig, report: ValidationReport
) -> None:
    """Among measurements, exclude binary columns, running numbers and constants of a center.

    Dosages and ordinal scores, which have three or more levels, stay.
    """
    if not isinstance(dataset.values, np.ndarray):
        return
    subset = np.nan_to_num(dataset.values[:: len(dataset) // 200 + 1])
    integer_columns = np.flatnonzero(~(subset % 1).any(0) & subset.any(0))
    if len(integer_columns) > len(dataset.features) / 5:
        return
    centers = dataset.get_metadata_column("center")
    names = {
        dataset.features[index]
        for index in integer_columns
        if _is_coded(dataset.values[:, index], centers)
        and not config.is_kept(dataset.features[index])
    }
    reason = f"The values are the codes of an outcome, batch or id. {KEEP_HINT}"
    source.exclude_features(names, reason, report)


def _is_coded(values: np.ndarray, centers: np.ndarray) -> bool:
    values, centers = values[~np.isnan(values)], centers[~np.isnan(values)]
    levels = np.unique(values)
    if (levels % 1).any() or len(values) < MIN_CODED_SAMPLES or len(levels) < 2:
        return False
    if len(levels) == len(values) >= MIN_NUMBERED_SAMPLES:
        return bool(np.ptp(levels) < 20 * len(values))
    # A rare taxon also has two levels, but they are not consecutive.
    is_binary = len(levels) == 2 and np.ptp(levels) == 1
    return is_binary or len(set(zip(centers, values, strict=True))) == len(set(centers))
