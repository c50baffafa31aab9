"""Routes over the directed trust graph (equations 1-3)."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import networkx as nx
import numpy as np

from tnfl_strategies.protocol.errors import TnflError, format_names

Edges = Iterable[tuple[str, str]]
ITERATIONS_PER_CENTER, MAX_ITERATIONS = 40, 2500


def build_trust_graph(centers: Sequence[str], edges: Edges | None) -> nx.DiGraph:
    """Return the graph whose edge (a, b) lets a send the model to b. None: the complete graph."""
    if edges is None:
        return nx.complete_graph(sorted(centers), nx.DiGraph)
    edges = sorted(edges)
    _validate_names((name for edge in edges for name in edge), centers, "The trust graph")
    graph = nx.empty_graph(sorted(centers), nx.DiGraph)
    graph.add_edges_from(edge for edge in edges if edge[0] != edge[1])
    return graph


def validate_route(graph: nx.DiGraph, route: Sequence[str]) -> None:
    """Raise `TnflError` unless `route` is a walk of `graph` that visits every center."""
    _validate_names(route, list(graph), "The route")
    if skipped := sorted(set(graph) - set(route)):
        raise TnflError(f"The route skips {format_names(skipped)}. It must visit every center.")
    if untrusted := [f"{a} -> {b}" for a, b in pairwise(route) if not graph.has_edge(a, b)]:
        raise TnflError(f"The route uses {format_names(untrusted)}, which the trust graph lacks.")


def find_covering_walk(graph: nx.DiGraph, preferred_order: Sequence[str]) -> list[str]:
    """Return a short walk through every center: `preferred_order` itself if it is a walk."""
    if nx.is_path(graph, list(preferred_order)):
        return list(preferred_order)
    names = sorted(preferred_order, key=_rank_components(graph).__getitem__)
    order = _optimize_order(nx.floyd_warshall_numpy(graph, names))
    walk = [names[order[0]]]
    for destination in (names[i] for i in order):
        if destination not in walk:
            walk += nx.shortest_path(graph, walk[-1], destination)[1:]
    while walk[0] in walk[1:]:
        del walk[0]
    return walk


def _validate_names(names: Iterable[str], centers: Sequence[str], source: str) -> None:
    if unknown := sorted(set(names) - set(centers)):
        raise TnflError(
            f"{source} names an unknown center: {format_names(unknown)}. "
            f"The centers are {format_names(sorted(centers), 20)}."
        )


def _rank_components(graph: nx.DiGraph) -> dict[str, int]:
    """Map each center to the topological rank of its strongly connected component.

    A covering walk exists if and only if the components form one path.
    """
    components = nx.condensation(graph)
    order = list(nx.topological_sort(components))
    if not nx.is_path(components, order):
        raise TnflError(_describe_missing_edges(components))
    members = nx.get_node_attributes(components, "members")
    return {name: rank for rank, component in enumerate(order) for name in members[component]}


def _describe_missing_edges(components: nx.DiGraph) -> str:
    # A maximum matching gives a minimum path cover of the components. One edge joins two paths.
    count, members = len(components), nx.get_node_attributes(components, "members")
    bipartite = nx.Graph((a, b + count) for a, b in components.edges)
    matching = nx.bipartite.maximum_matching(bipartite, [a for a in bipartite if a < count])
    paths = [[node] for node in nx.topological_sort(components) if node + count not in matching]
    for path in paths:
        while path[-1] in matching:
            path.append(matching[path[-1]] - count)
    paths.sort(key=lambda path: -sum(len(members[node]) for node in path))
    unreachable = sorted(name for path in paths[1:] for node in path for name in members[node])
    missing = [f"{min(members[a[-1]])} -> {min(members[b[0]])}" for a, b in pairwise(paths)]
    return (
        f"No walk over the trust graph covers every center: {format_names(unreachable, 20)} cannot "
        f"be visited along with the rest. Add the edges {format_names(missing, 20)}."
    )


def _optimize_order(distance: np.ndarray) -> np.ndarray:
    """Return the indices of a short open tour for the (n_centers, n_centers) `distance` matrix.

    The local search swaps adjacent segments, which preserves the direction of every edge.
    """
    count = len(distance)
    # A dummy node at unit distance from all others closes the tour, whose start is then free.
    cost = np.pad(np.minimum(distance, count**2), (0, 1), constant_values=1).astype(np.float32)
    rng = np.random.default_rng(0)
    tour = best_tour = np.arange(count + 1)
    best_length = np.inf
    is_ordered_pair = np.triu(np.ones((count, count), bool), 1)
    for _ in range(min(ITERATIONS_PER_CENTER * count, MAX_ITERATIONS)):
        lengths = cost[tour, np.roll(tour, -1)]
        if lengths.sum() < best_length:
            best_tour, best_length = tour, float(lengths.sum())
        if lengths.max() == 1 or count < 3:
            break
        # Usually cut a step of several edges; sometimes any step, to escape a local minimum.
        cuts = np.flatnonzero(lengths > 1) if rng.random() < 0.8 else np.arange(count + 1)
        tour = np.roll(tour, -1 - rng.choice(cuts))
        ends, starts = tour[:-1], tour[1:]
        removed = cost[ends, starts]
        delta = (cost[tour[-1], starts] - removed)[:, None] + (cost[ends, tour[0]] - removed)
        delta += cost[ends][:, starts]
        delta = np.where(is_ordered_pair, delta, np.inf)
        i, j = divmod(rng.choice(np.flatnonzero(delta == delta.min())), count)
        tour = np.concatenate([tour[i + 1 : j + 1], tour[: i + 1], tour[j + 1 :]])
    return np.roll(best_tour, -int(best_tour.argmax()))[1:]
