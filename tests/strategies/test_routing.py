import re
from collections import deque

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.routing import build_trust_graph, find_covering_walk, validate_route


@st.composite
def draw_graph(draw):
    names = list("ABCDEF"[: draw(st.integers(1, 6))])
    edge = st.tuples(st.sampled_from(names), st.sampled_from(names))
    return build_trust_graph(names, draw(st.lists(edge, min_size=len(names), max_size=14)))


def find_min_hop_count(graph):
    """Breadth-first search over (center, visited centers). None if no walk covers them all."""
    queue = deque((name, frozenset([name]), 1) for name in graph)
    states = set()
    while queue:
        center, visited, hop_count = queue.popleft()
        if len(visited) == len(graph):
            return hop_count
        if (center, visited) not in states:
            states.add((center, visited))
            queue.extend(
                (neighbor, visited | {neighbor}, hop_count + 1) for neighbor in graph[center]
            )
    return None


@settings(max_examples=150)
@given(draw_graph())
def test_walk_is_shortest_or_suggested_edges_make_one_possible(graph):
    if (hop_count := find_min_hop_count(graph)) is None:
        with pytest.raises(TnflError, match="No walk") as error:
            find_covering_walk(graph, list(graph))
        graph.add_edges_from(re.findall(r"'(\w) -> (\w)'", str(error.value)))
        assert find_min_hop_count(graph) is not None
    else:
        walk = find_covering_walk(graph, list(graph))
        assert nx.is_path(graph, walk) and set(walk) == set(graph) and len(walk) == hop_count


def test_star_is_covered_through_its_hub():
    graph = build_trust_graph(
        "HABC", [edge for leaf in "ABC" for edge in (("H", leaf), (leaf, "H"))]
    )
    walk = find_covering_walk(graph, list(graph))
    assert walk[1::2] == ["H", "H"] and sorted(walk[::2]) == ["A", "B", "C"]


def test_hidden_path_through_100_centers_is_found():
    graph = nx.gnp_random_graph(100, 0.1, seed=1, directed=True)
    nx.add_path(graph, [(7 * i) % 100 for i in range(100)])
    graph = nx.relabel_nodes(graph, str)
    walk = find_covering_walk(graph, list(graph))
    assert nx.is_path(graph, walk) and sorted(walk) == sorted(graph)


@pytest.mark.parametrize(
    ("route", "expected_message"),
    [
        ("CBA", "'C -> B', 'B -> A'"),  # Edges are directed.
        ("ACB", "'A -> C'"),  # Trust is not transitive.
        ("AB", "skips 'C'"),
        ("ABCX", "unknown center: 'X'"),
    ],
)
def test_explicit_route_is_validated_edge_by_edge(route, expected_message):
    graph = build_trust_graph("ABC", [("A", "B"), ("B", "C")])
    validate_route(graph, list("ABC"))
    with pytest.raises(TnflError, match=expected_message):
        validate_route(graph, list(route))
