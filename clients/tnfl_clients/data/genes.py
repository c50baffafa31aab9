"""Gene filters for RNA-seq: by length, by orthology and by expression."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.identifiers import standardize_feature_names
from tnfl_clients.data.source import AnnotatedAssay
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.data.value_types import LIBRARY_SIZE_COLUMN, PER_MILLION_TYPES
from tnfl_clients.io.options import ReadOptions
from tnfl_clients.io.registry import DataSource, open_table
from tnfl_clients.io.table import MISSING_VALUE_TOKENS, normalize_header, parse_numbers
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.errors import TnflError, format_names

MIN_GENE_LENGTH = 500
MIN_READ_COUNT, MIN_TPM, MIN_EXPRESSING_FRACTION = 10, 1, 0.2
"""A tissue expresses a gene if this fraction of its samples reach the read count or the TPM."""


def read_feature_table(data: DataSource, features: list[str]) -> pd.DataFrame:
    """Return annotations as text, by normalized header, indexed by the names in `features`."""
    # Cells are read as text, so the decimal mark need not be inferred.
    table = open_table(data, options=ReadOptions(decimal="."))
    cells = table.read_text(table.columns).set_axis([*map(normalize_header, table.columns)], axis=1)
    cells = cells.loc[:, ~cells.columns.duplicated()].mask(cells.isin(MISSING_VALUE_TOKENS), "")
    spellings = {name.casefold(): name for name in features}
    matches = {column: cells[column].str.casefold().map(spellings) for column in cells}
    name_column = max(matches, key=lambda column: matches[column].count())
    unique_names = cells[name_column].drop_duplicates().tolist()
    standard_names = standardize_feature_names(unique_names, table.name, ValidationReport())
    names = matches[name_column].astype(object)
    names = names.fillna(
        cells[name_column].map(dict(zip(unique_names, standard_names, strict=True)))
    )
    if not (is_feature := names.isin(features)).any():
        raise TnflError(
            f"No column of {table.name} holds the features' names, such as "
            f"{format_names(features, 3)}."
        )
    return cells[is_feature].set_axis(names[is_feature].astype(str).rename(None))


def exclude_genes(source: AnnotatedAssay, config: DataConfig, report: ValidationReport) -> None:
    """Exclude short genes and, with `config.orthologs`, genes that have no ortholog."""
    features = list(dict.fromkeys(filter(None, source.feature_names)))
    genes = read_feature_table(config.genes, features)
    genes = genes[~genes.index.duplicated()].reindex(features, fill_value="")
    lengths, orthologs = genes.filter(like="length"), genes.filter(regex="ortholog|homolog")
    if config.orthologs and orthologs.columns.empty:
        raise TnflError(f"{config.genes} has no column with 'ortholog' in its name.")
    if lengths.columns.empty and not config.orthologs:
        report.add_warning(f"{config.genes} has no column of lengths, so it excludes no gene.")
    is_excluded = (orthologs == "").any(axis=1) & config.orthologs
    if len(lengths.columns):
        is_excluded |= _parse_lengths(lengths.iloc[:, 0], config.genes) < MIN_GENE_LENGTH
    if is_excluded.all():
        raise TnflError(f"No gene is left after the filters of {config.genes}.")
    reason = f"Shorter than {MIN_GENE_LENGTH} bases{' or without an ortholog' * config.orthologs}"
    source.exclude_features(set(genes.index[is_excluded]), f"{reason}, by --genes.", report)


def iter_expression_masks(
    dataset: Dataset, features: list[str], policy: DisclosurePolicy
) -> Iterator[np.ndarray]:
    """Yield the mask of expressed genes for each tissue of a center that has enough subjects."""
    if dataset.value_type not in PER_MILLION_TYPES:
        return
    for rows in dataset.group_by_center_and_tissue():
        if (group := dataset[rows]).subject_count >= policy.min_cell_size:
            library_sizes = group.metadata[LIBRARY_SIZE_COLUMN].to_numpy(float).clip(1)
            # The tolerance covers the rounding of counts per million.
            min_cpm = (MIN_READ_COUNT - 1e-3) * 1e6 / library_sizes[:, None]
            threshold = min_cpm if dataset.value_type == "counts" else MIN_TPM
            yield (group.select_features(features) >= threshold).mean(0) >= MIN_EXPRESSING_FRACTION


def _parse_lengths(cells: pd.Series, file_name: str) -> pd.Series:
    """Lengths are integers, so a mark before three digits is a thousands separator."""
    is_grouped = cells.str.fullmatch(r"\d{1,3}(\D\d{3})+")
    lengths, texts = parse_numbers(cells.mask(is_grouped, cells.str.replace(r"\D", "", regex=True)))
    if len(texts):
        raise TnflError(f"In {file_name}, these lengths are no numbers: {format_names(texts, 3)}.")
    return lengths
