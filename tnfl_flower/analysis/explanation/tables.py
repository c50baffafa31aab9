"""The output tables of an explanation: the analysis, its stability and its annotations."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from tnfl_flower.analysis.biology.annotations import FeatureAnnotations
from tnfl_flower.analysis.config import ExplanationConfig
from tnfl_flower.analysis.explanation.analysis import Analysis

TABLE_NAMES = "features trends curves routing pairs groups hubs edges enrichment places".split()  # noqa: SIM905
TOP_PAIR_COUNT = 100
MIN_SHARED_FRACTION = 2 / 3
SEARCH_COLUMNS, PAIR_COLUMNS = ["measure", "people"], ["feature_a", "feature_b"]


def build_tables(
    analysis: Analysis,
    others: Sequence[Analysis],
    config: ExplanationConfig,
    annotations: FeatureAnnotations,
) -> dict[str, pd.DataFrame]:
    """Return the non-empty tables. `recurs` is a finding's selection frequency in `others`."""
    ranking = analysis.influence[config.by].index
    top_features = ranking[: config.get_top_count(len(ranking))]
    tables = {
        "features": _build_feature_table(analysis, others, config, annotations),
        "trends": analysis.trends.reset_index(),
        "curves": analysis.curves,
        "routing": analysis.routing.stack().reset_index(name="weight") if analysis.expert else [],
        "pairs": _build_pair_table(analysis, others, annotations),
        "groups": _build_group_table(analysis, others, annotations),
        "hubs": _build_hub_table(analysis),
        "edges": _build_edge_table(analysis, annotations),
        "enrichment": annotations.compute_enrichment(top_features, ranking),
        "places": annotations.compute_context_enrichment(top_features, ranking),
    }
    return {name: table for name, table in tables.items() if len(table)}


def _build_feature_table(
    analysis: Analysis,
    others: Sequence[Analysis],
    config: ExplanationConfig,
    annotations: FeatureAnnotations,
) -> pd.DataFrame:
    ranking = analysis.influence[config.by].index
    table = pd.DataFrame({"feature": ranking, "rank": range(1, len(ranking) + 1)}, ranking)
    genes = annotations.table.map(";".join)
    if (genes["genes"] != genes.index.str.upper()).any():
        table = table.join(genes)
    for measure, influence in analysis.influence.items():
        table[[f"{measure}_influence", f"{measure}_rms"]] = influence[["influence", "rms"]]
    table["rows"] = analysis.influence[config.by]["rows"]
    if others:
        top_count = config.get_top_count(len(ranking))
        is_top = [ranking.isin(other.influence[config.by].index[:top_count]) for other in others]
        table["recurs"] = np.where(table["rank"] <= top_count, np.mean(is_top, 0), np.nan)
    return table.reset_index(drop=True)


def _get_pair_keys(pairs: pd.DataFrame) -> pd.Series:
    return pd.Series(map(frozenset, pairs[PAIR_COLUMNS].to_numpy()), dtype=object)


def _build_pair_table(
    analysis: Analysis, others: Sequence[Analysis], annotations: FeatureAnnotations
) -> pd.DataFrame:
    table, keys = analysis.pairs.copy(), _get_pair_keys(analysis.pairs)
    if others:
        top_pairs = (other.pairs.query("rms > 0")[:TOP_PAIR_COUNT] for other in others)
        table["recurs"] = np.mean([keys.isin(_get_pair_keys(pairs)) for pairs in top_pairs], 0)
    if annotations.network:
        genes = (table[column].map(annotations.genes) for column in PAIR_COLUMNS)
        scores = map(annotations.network.get_max_score, *genes, strict=True)
        table["string_score"] = [*map(int, scores)]
    return table


def _build_group_table(
    analysis: Analysis, others: Sequence[Analysis], annotations: FeatureAnnotations
) -> pd.DataFrame:
    table = analysis.groups[[*SEARCH_COLUMNS, *analysis.groups.columns.drop(SEARCH_COLUMNS)]].copy()

    def is_recurrent(group: pd.Series, other: Analysis) -> bool:
        keys = [*SEARCH_COLUMNS, "size"]
        comparable = other.groups["members"][(other.groups[keys] == group[keys]).all(axis=1)]
        overlaps = (len(set(members) & set(group["members"])) for members in comparable)
        return max(overlaps, default=0) > MIN_SHARED_FRACTION * group["size"]

    if others:
        table["recurs"] = [
            np.mean([is_recurrent(group, other) for other in others])
            for _, group in table.iterrows()
        ]
    if annotations.network and len(table):
        genes = map(annotations.list_genes, table["members"])
        tests = map(annotations.network.test_connectivity, genes)
        table = table.join(
            pd.DataFrame(tests, None, ["string_edges", "string_expected", "string_p"])
        )
    return table.assign(members=[";".join(members) for members in table["members"]])


def _build_hub_table(analysis: Analysis) -> pd.DataFrame:
    """Return the features that occur in over half of the searches (two for each measure)."""
    members = analysis.groups.explode("members").rename(columns={"members": "feature"})
    searches = members.drop_duplicates(["feature", *SEARCH_COLUMNS])["feature"].value_counts()
    table = pd.DataFrame({"settings": searches, "groups": members["feature"].value_counts()})
    table = table[table["settings"] > len(analysis.influence)]
    return table.sort_values([*table], ascending=False).reset_index()


def _build_edge_table(analysis: Analysis, annotations: FeatureAnnotations) -> pd.DataFrame:
    """Return the pair synergies and STRING scores within each search's largest group."""
    synergy = dict(zip(_get_pair_keys(analysis.pairs), analysis.pairs["rms"], strict=True))
    largest = analysis.groups.query("rank == 1").groupby(SEARCH_COLUMNS, sort=False).tail(1)
    records = [
        (group.measure, group.people, a, b, synergy.get(frozenset((a, b)), np.nan))
        for group in largest.itertuples()
        for a, b in combinations(group.members, 2)
    ]
    table = pd.DataFrame(records, columns=[*SEARCH_COLUMNS, *PAIR_COLUMNS, "rms"])
    if annotations.network:
        genes = (table[column].map(annotations.genes) for column in PAIR_COLUMNS)
        table["string_score"] = [*map(annotations.network.get_max_score, *genes, strict=True)]
    return table
