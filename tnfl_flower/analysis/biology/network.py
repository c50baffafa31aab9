"""STRING evidence for pairs and groups of genes."""

from collections.abc import Collection, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import sparse

PERMUTATION_COUNT = 9999
MAX_MATCHED_GENES = 50
"""The null replaces a gene with one of this many measured genes that are nearest in degree."""


class InteractionNetwork:
    """The subgraph of `edges` (columns a, b and score) among the `measured` genes."""

    def __init__(self, edges: pd.DataFrame, measured: Collection[str]) -> None:
        degrees = pd.concat([edges["a"], edges["b"]]).value_counts()
        degrees = degrees.reindex(sorted(measured), fill_value=0)
        self.genes, self.degrees = degrees.index, degrees.to_numpy()
        a, b = (self.genes.get_indexer(edges[column]) for column in "ab")
        is_measured = (a >= 0) & (b >= 0)
        scores = edges["score"].to_numpy(float)[is_measured]
        directed = sparse.csr_array((scores, (a[is_measured], b[is_measured])), (len(degrees),) * 2)
        self.scores = directed + directed.T
        pairs = map(frozenset, edges[is_measured][["a", "b"]].to_numpy())
        self._pair_scores = dict(zip(pairs, scores, strict=True))

    def get_max_score(self, first: Sequence[str], second: Sequence[str]) -> float:
        """Return the highest score between a gene of `first` and a gene of `second`, or 0."""
        pairs = map(frozenset, product(first, second))
        return max((self._pair_scores.get(pair, 0.0) for pair in pairs), default=0)

    def test_connectivity(self, genes: Collection[str]) -> tuple[int, float, float]:
        """Return the edge count among `genes`, its degree-matched expectation and the p value."""
        members = self.genes.get_indexer(sorted(set(genes)))
        if len(members) < 2:
            return 0, 0.0, 1.0
        rng = np.random.default_rng(0)
        # The jitter breaks ties in degree independently of the names.
        distances = np.abs(self.degrees - self.degrees[members, None])
        distances = distances + rng.random(distances.shape)
        match_count = max(min(MAX_MATCHED_GENES, len(self.degrees) // 4), 2 * len(members))
        # Row 0 is the observed group. Duplicates within a row are redrawn.
        groups = np.tile(members, (1 + PERMUTATION_COUNT, 1))
        for i, matches in enumerate(distances.argsort(1)[:, :match_count]):
            pending = np.arange(1, 1 + PERMUTATION_COUNT)
            while len(pending):
                groups[pending, i] = rng.choice(matches, len(pending))
                pending = pending[(groups[pending, :i] == groups[pending, i, None]).any(1)]
        counts = np.sum([self.scores[a, b] > 0 for a, b in combinations(groups.T, 2)], 0)
        return int(counts[0]), float(counts[1:].mean()), float((counts >= counts[0]).mean())
