"""Detection of each sample's value type, and conversion to betas or to values per million."""

from typing import Literal

import numpy as np
import pandas as pd

from tnfl_clients.data.identifiers import CPG, ENSEMBL, detect_identifier_type

ValueType = Literal["as given", "betas", "counts", "tpm"]
"""What the values are after conversion. "counts" are per million."""
PER_MILLION_TYPES = ("counts", "tpm")
CONVERTED_TYPES: dict[str, ValueType] = {
    "as-given": "as given",
    **dict.fromkeys(["betas", "m-values", "percent"], "betas"),
    "counts": "counts",
    **dict.fromkeys(["tpm", "fpkm"], "tpm"),
}
CONVERSION_MESSAGES = {
    "m-values": "M values are converted to betas",
    "percent": "percentages are converted to betas",
    "counts": "counts are converted to counts per million",
    "tpm": "the values are read as TPM (for CPM, pass --value-type counts)",
    "fpkm": "the values are read as FPKM and converted to TPM (for normalized counts, pass "
    "--value-type counts)",
}
LIBRARY_SIZE_COLUMN = "reads"
"""Metadata column with each sample's sum of counts before the conversion."""
MIN_GENE_COUNT = 2000
MIN_PROBE_COUNT = 10
"""With fewer probes, a sample gets the value type of its center."""
MAX_FPKM_SUM = 3e6
"""FPKM sum to 1e9 over the mean transcript length, which is above 300 bases."""


def detect_methylation_types(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return each sample's input value type from its probes, of shape (n_samples, n_probes)."""
    counts = np.count_nonzero(~np.isnan(values), 1)
    outlier_counts = np.count_nonzero((values < -0.1) | (values > 1.1), 1)
    types = np.full(len(values), "betas", object)
    if not outlier_counts.any():
        return types
    is_other = outlier_counts > 0.2 * counts
    for rows in pd.Series(centers).groupby(centers).indices.values():
        if is_other[rows].mean() > 0.5:
            rows = rows[(outlier_counts[rows] > 0) | (counts[rows] < MIN_PROBE_COUNT)]
        else:
            rows = rows[is_other[rows] & (outlier_counts[rows] >= 3)]
        low, high = np.fmin.reduce(values[rows], 1), np.fmax.reduce(values[rows], 1)
        is_percent = (low >= 0) & (high > 15) & (high <= 100)
        if is_percent.sum() > len(rows) / 2:
            is_percent |= (low >= 0) & (high <= 100) & (counts[rows] < MIN_PROBE_COUNT)
        types[rows[is_percent]] = "percent"
        if len(rows := rows[~is_percent & (counts[rows] > 0)]):
            types[rows] = "m-values" if _are_m_values(values[rows]) else "as-given"
    return types


def has_read_counts(values: np.ndarray, features: list[str], is_expected: bool) -> bool:
    """Return whether `values`, a few samples, are counts or abundances on a linear scale."""
    present = values[~np.isnan(values)]
    if not present.size or present.min() < 0:
        return False
    is_integer, is_large = not (present % 1).any(), present.max() > 100
    if is_expected or detect_identifier_type(features) is ENSEMBL:
        # Estimated counts have fractions, but are larger than any logarithm.
        return bool(is_integer or is_large)
    return bool(len(features) >= MIN_GENE_COUNT and not present.all() and is_integer and is_large)


def detect_expression_type(sample: np.ndarray) -> str:
    """Return "counts", "tpm" or "fpkm" for the values of one sample."""
    positive = sample[sample > 0]
    # Estimated counts are integers for the genes that have no ambiguous reads.
    if not positive.size or (positive == positive.round()).mean() > 0.2:
        return "counts"
    total = positive.sum(dtype=np.float64)
    if total > MAX_FPKM_SUM or _has_common_step(positive):
        return "counts"
    return "tpm" if abs(total / 1e6 - 1) < 0.01 else "fpkm"


def convert_to_betas(values: np.ndarray, types: np.ndarray, is_probe: np.ndarray) -> None:
    """Convert the probes in `values` (n_samples, n_features) in place, by each sample's type."""
    values[np.ix_(types == "percent", is_probe)] /= 100
    cells = np.ix_(types == "m-values", is_probe)
    values[cells] = (1 + np.tanh(values[cells] * np.float32(np.log(2) / 2))) / 2


def find_probes(features: list[str]) -> np.ndarray:
    """Return a mask of the features that are CpG probes."""
    return np.array([bool(CPG.fullmatch(name)) for name in features], bool)


def _are_m_values(values: np.ndarray) -> bool:
    """Standardized values and residuals are also negative, but all their probes have one mean."""
    values = values[:: len(values) // 32 + 1]
    values = values[:, ~np.isnan(values).all(0)]
    low, high = np.nanquantile(values, [0.01, 0.99])
    return bool(-15 < low < 0 and high < 15 and np.nanmean(values, 0).std() > np.nanstd(values) / 2)


def _has_common_step(values: np.ndarray) -> bool:
    """Scaled counts are multiples of one step. Division by gene length removes that property."""
    gaps = np.sort(np.diff(np.unique(values)[:100]))[:20].astype(float)
    if len(gaps) < 8:
        return False
    steps = gaps[0] / np.arange(1, 7)
    # Rounded decimals are multiples of a power of ten.
    steps = steps[(np.abs(np.log10(steps) - np.log10(steps).round()) > 0.02) & (steps > 0.011)]
    multiples = gaps[:, None] / steps
    return bool((np.abs(multiples - multiples.round()) < 0.05).all(0).any())
