"""Random routes for experiments. With one seed, a shorter list is a prefix of a longer one."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import networkx as nx
import numpy as np

from tnfl_strategies.routing import find_covering_walk

DENSITY_RANGE = 0.1, 0.5
MAX_CONSECUTIVE_DUPLICATES = 100
GRAPHS_PER_DENSITY = 30


class SampledRoute(NamedTuple):
    """A route and, if it comes from a random trust graph, the edge density of that graph."""

    route: tuple[str, ...]
    density: float | None = None


def sample_permutations(centers: Sequence[str], count: int, seed: int) -> list[SampledRoute]:
    """Return `count` distinct permutations of `centers`, or all of them if there are fewer."""
    rng = np.random.default_rng(seed)
    count = min(count, math.factorial(len(centers)))
    return _sample_distinct(lambda: SampledRoute(_shuffle_centers(centers, rng)), count, math.inf)


def sample_walks(graph: nx.DiGraph, count: int, seed: int) -> list[SampledRoute]:
    """Return up to `count` distinct short covering walks of `graph`."""
    rng = np.random.default_rng(seed)
    return _sample_distinct(lambda: SampledRoute(_sample_walk(graph, rng)), count)


def sample_random_graph_walks(centers: Sequence[str], count: int, seed: int) -> list[SampledRoute]:
    """Return up to `count` distinct covering walks, each of another random trust graph."""
    rng = np.random.default_rng(seed)
    edges = list(permutations(centers, 2))

    def sample_route() -> SampledRoute:
        while True:
            edge_count = round(rng.uniform(*DENSITY_RANGE) * len(edges))
            # Sparse graphs rarely have a covering walk, so each density gets several attempts.
            for _ in range(GRAPHS_PER_DENSITY):
                graph = nx.empty_graph(centers, nx.DiGraph)
                graph.add_edges_from(edges[i] for i in rng.permutation(len(edges))[:edge_count])
                if nx.is_semiconnected(graph):
                    return SampledRoute(_sample_walk(graph, rng), nx.density(graph))

    return _sample_distinct(sample_route, count)


def _shuffle_centers(centers: Sequence[str], rng: np.random.Generator) -> tuple[str, ...]:
    return tuple(centers[i] for i in rng.permutation(len(centers)).tolist())


def _sample_walk(graph: nx.DiGraph, rng: np.random.Generator) -> tuple[str, ...]:
    return tuple(find_covering_walk(graph, _shuffle_centers(list(graph), rng)))


def _sample_distinct(
    sample_route: Callable[[], SampledRoute],
    count: int,
    max_duplicates: float = MAX_CONSECUTIVE_DUPLICATES,
) -> list[SampledRoute]:
    """Sample until `count` routes are distinct, or `max_duplicates` in succession are not."""
    samples: dict[tuple[str, ...], SampledRoute] = {}
    duplicate_count = 0
    while len(samples) < count and duplicate_count < max_duplicates:
        sample = sample_route()
        duplicate_count = duplicate_count + 1 if sample.route in samples else 0
        samples.setdefault(sample.route, sample)
    return list(samples.values())
