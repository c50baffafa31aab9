"""Over-representation analysis of gene sets, against the measured genes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from tnfl_flower.analysis.multiple_testing import FALSE_DISCOVERY_RATE, adjust_p_values
from tnfl_strategies.protocol.errors import TnflError

Rules = Literal["tnfl", "clusterprofiler"]
SET_SIZE_LIMITS: dict[Rules, tuple[int, int]] = {"tnfl": (5, 500), "clusterprofiler": (10, 500)}
MAX_UNFILTERED_SETS = 10
"""In a library of at most this many sets, every set is tested regardless of its size."""
MIN_CLUSTER_JACCARD = 0.5
COLUMNS = ["term", "hits", "size", "expected", "fold", "p", "q", "cluster", "genes"]


def enrich(
    genes: Iterable[str],
    background: Iterable[str],
    sets: Mapping[str, Collection[str]],
    rules: Rules = "tnfl",
) -> pd.DataFrame:
    """Test gene sets for over-representation with the hypergeometric test.

    Parameters
    ----------
    genes : iterable of str
        The selected genes.
    background : iterable of str
        The measured genes, each repeated once for each of its probes. If the probe counts differ,
        the test uses Fisher's noncentral distribution.
    sets : mapping of str to collection of str
        The genes of each term.
    rules : {"tnfl", "clusterprofiler"}
        "clusterprofiler" selects the background and the sets as that package's `enricher` does.

    Returns
    -------
    DataFrame
        The sets with at least one hit, sorted by `p`. `q` is the Benjamini-Hochberg value.
        `cluster` is the best significant term that shares half of a term's hits.

    Raises
    ------
    TnflError
        If `rules` is unknown.
    """
    if rules not in SET_SIZE_LIMITS:
        raise TnflError(f"rules must be 'tnfl' or 'clusterprofiler', not {rules!r}.")
    probe_counts, query = Counter(background), set(genes)
    universe, (min_size, max_size) = set(probe_counts), SET_SIZE_LIMITS[rules]
    if rules == "clusterprofiler":
        annotated = set().union(*sets.values())
        universe, query = universe & annotated, query & annotated
        sets = {term: members for term, members in sets.items() if not query.isdisjoint(members)}
    else:
        query &= universe
        if len(sets) <= MAX_UNFILTERED_SETS:
            min_size, max_size = 1, len(universe)
    tested = {term: universe.intersection(members) for term, members in sets.items()}
    tested = {term: s for term, s in tested.items() if min_size <= len(s) <= max_size}
    if not (tested and query):
        return pd.DataFrame(columns=COLUMNS)
    hit_genes = [query & members for members in tested.values()]
    hits, sizes = np.array([[*map(len, hit_genes)], [*map(len, tested.values())]])
    p = stats.hypergeom.sf(hits - 1, len(universe), sizes, len(query))
    expected = sizes * len(query) / len(universe)
    if len({probe_counts[gene] for gene in universe}) > 1:
        probabilities = _fit_selection_probabilities(probe_counts, universe, query)
        expected = np.array([sum(map(probabilities.__getitem__, s)) for s in tested.values()])
        for i in np.flatnonzero((hits > 0) & (sizes < len(universe))):
            rates = expected[i] / sizes[i], (len(query) - expected[i]) / (len(universe) - sizes[i])
            odds_inside, odds_outside = (x / (1 - x) for x in np.clip(rates, 1e-6, 1 - 1e-6))
            tail = np.arange(hits[i], min(int(sizes[i]), len(query)) + 1)
            parameters = len(universe), sizes[i], len(query), odds_inside / odds_outside
            p[i] = min(stats.nchypergeom_fisher.pmf(tail, *parameters).sum(), 1)
    table = pd.DataFrame({"term": list(tested), "hits": hits, "size": sizes, "expected": expected})
    table = table.assign(fold=hits / expected, p=p, q=adjust_p_values(p), genes=hit_genes)
    table = table[hits > 0].sort_values(["p", "term"], ignore_index=True)
    names = [";".join(sorted(members)) for members in table["genes"]]
    return table.assign(cluster=_cluster_terms(table), genes=names)[COLUMNS]


def _fit_selection_probabilities(
    probe_counts: Counter[str], universe: set[str], query: set[str]
) -> dict[str, float]:
    """Return each gene's probability of being in `query`, increasing with its probe count."""
    from sklearn.isotonic import IsotonicRegression

    genes = sorted(universe)
    counts, is_hit = [probe_counts[gene] for gene in genes], [float(g in query) for g in genes]
    fitted = IsotonicRegression(y_min=0.01 * np.mean(is_hit)).fit_transform(counts, is_hit)
    return dict(zip(genes, fitted * len(query) / fitted.sum(), strict=True))


def _cluster_terms(table: pd.DataFrame) -> list[str]:
    """Return the representative of each significant term of the sorted `table`, or ""."""
    representatives: dict[str, set[str]] = {}
    clusters = []
    for term, genes in table.loc[table["q"] <= FALSE_DISCOVERY_RATE, ["term", "genes"]].to_numpy():
        jaccard = {name: len(s & genes) / len(s | genes) for name, s in representatives.items()}
        clusters.append(next((t for t in jaccard if jaccard[t] >= MIN_CLUSTER_JACCARD), term))
        representatives.setdefault(clusters[-1], genes)
    return clusters + [""] * (len(table) - len(clusters))
