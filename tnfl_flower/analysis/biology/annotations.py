"""The annotations of a clock's features, from the user's files."""

import logging
from collections.abc import Sequence

import pandas as pd

from tnfl_flower.analysis.biology import files
from tnfl_flower.analysis.biology.enrichment import enrich
from tnfl_flower.analysis.biology.network import InteractionNetwork
from tnfl_flower.analysis.config import AnnotationConfig as AnnotationConfig
from tnfl_strategies.protocol.errors import TnflError, format_names

logger = logging.getLogger("tnfl")


class FeatureAnnotations:
    """Genes, gene sets and STRING edges. The constructor reads all files, so errors come early."""

    def __init__(self, config: AnnotationConfig, features: list[str]) -> None:
        self.table = files.read_annotation(config.genes, features)
        self.genes: dict[str, tuple[str, ...]] = self.table["genes"].to_dict()
        measured = set(self.list_genes(features))
        self.libraries: dict[str, files.GeneSets] = {}
        unmatched = []
        for path in config.gene_sets:
            if (name := path.name.partition(".")[0]) in self.libraries:
                name = f"{path.name} {len(self.libraries) + 1}"
            self.libraries[name] = files.read_gene_sets(path)
            if all(map(measured.isdisjoint, self.libraries[name].values())):
                unmatched.append(name)
        hint = f"The measured genes are {format_names(sorted(measured), 3)}; --genes remaps them."
        if unmatched and len(unmatched) == len(self.libraries):
            raise TnflError(f"No measured gene is in {format_names(unmatched)}. {hint}")
        if unmatched:
            logger.warning("No measured gene is in %s.", format_names(unmatched))
        self.network = None
        if config.string:
            edges = files.read_string_edges(config.string, config.string_names)
            self.network = InteractionNetwork(edges, measured)
            if not self.network.degrees.any():
                raise TnflError(
                    f"No measured gene is in {config.string.name}. {hint} Edges between protein "
                    "ids require --string-names."
                )

    def list_genes(self, features: Sequence[str]) -> list[str]:
        """Return the genes of `features`, with a gene repeated for each of its features."""
        return [gene for feature in features for gene in self.genes[feature]]

    def compute_enrichment(self, selected: Sequence[str], measured: Sequence[str]) -> pd.DataFrame:
        """Test the genes of the `selected` features. Each library is corrected separately."""
        query, background = self.list_genes(selected), self.list_genes(measured)
        tables = {name: enrich(query, background, sets) for name, sets in self.libraries.items()}
        return _concatenate_tables(tables, "library")

    def compute_context_enrichment(
        self, selected: Sequence[str], measured: Sequence[str]
    ) -> pd.DataFrame:
        """Test the `selected` features themselves in gene regions and CpG island contexts."""
        tables = {}
        for kind in self.table.columns.drop("genes"):
            contexts = self.table[kind].explode().dropna()
            sets = {name: set(group.index) for name, group in contexts.groupby(contexts)}
            tables[kind] = enrich(selected, measured, sets).drop(columns=["cluster", "genes"])
        return _concatenate_tables(tables, "kind")


def _concatenate_tables(tables: dict[str, pd.DataFrame], key_column: str) -> pd.DataFrame:
    if not (tables := {key: table for key, table in tables.items() if len(table)}):
        return pd.DataFrame()
    return pd.concat(tables, names=[key_column]).reset_index(key_column).reset_index(drop=True)
