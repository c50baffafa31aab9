"""The degree-matched connectivity test."""

from itertools import pairwise

import pandas as pd

from tnfl_flower.analysis.biology.network import InteractionNetwork


def test_connectivity_is_compared_with_genes_of_similar_degree():
    genes = [f"G{i}" for i in range(400)]
    clique = [(a, b) for a in genes[:60] for b in genes[:60] if a < b]
    edges = pd.DataFrame([*clique, *pairwise(genes)], columns=["a", "b"]).assign(score=900)
    network = InteractionNetwork(edges, genes)
    assert network.test_connectivity(genes[:4]) == (6, 6, 1)
    edge_count, expected_count, p = network.test_connectivity(genes[200:204])
    assert edge_count == 3 and expected_count < 0.2 and p < 0.002
    assert network.get_max_score(["G201"], ["G7", "G200"]) == 900
    assert network.get_max_score(["G201"], ["G7"]) == 0
