"""Route samples for experiments."""

from itertools import permutations

import networkx as nx

from tnfl_strategies import route_sampling


def test_route_samples_are_distinct_and_prefix_stable():
    assert sorted(o.route for o in route_sampling.sample_permutations("ABCD", 500, 0)) == [
        *permutations("ABCD")
    ]
    for sample_routes in (
        route_sampling.sample_permutations,
        route_sampling.sample_random_graph_walks,
    ):
        samples = sample_routes("ABCDEFGH", 30, 0)
        assert (
            samples[:10] == sample_routes("ABCDEFGH", 10, 0)
            and len({o.route for o in samples}) == 30
        )


def test_walks_follow_the_trust_graph():
    star = nx.relabel_nodes(nx.star_graph(3).to_directed(), str)
    walks = {order.route for order in route_sampling.sample_walks(star, 50, 0)}
    assert walks == {(a, "0", b, "0", c) for a, b, c in permutations("123")}


def test_random_graphs_span_the_papers_densities():
    centers = [f"C{i}" for i in range(18)]
    actual = route_sampling.sample_random_graph_walks(centers, 30, 0)
    densities = [order.density for order in actual]
    assert 0.098 < min(densities) < 0.17 and 0.43 < max(densities) <= 0.5
    assert all(set(order.route) == set(centers) for order in actual)
    assert max(len(order.route) for order in actual) > 18
