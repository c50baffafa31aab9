"""Construction of a run's plan from the site metadata and the user's configuration."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tnfl_strategies import routing
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.messages import RunPlan, SiteMetadata

COMPLETE_GRAPH_NOTICE = "No trust graph was given, so every center trusts every other."


@dataclass(frozen=True)
class RunConfig:
    """The coordinator's input.

    `edges=None` selects the complete trust graph, and an empty `route` is computed from the graph.
    A deployment passes the `plan` that its sites approved.
    """

    settings: TrainingConfig
    edges: list[tuple[str, str]] | None = None
    route: Sequence[str] = ()
    plan: RunPlan | None = None


def build_run_plan(sites: Mapping[str, SiteMetadata], config: RunConfig) -> RunPlan:
    """Return a plan with a new run id, a valid route and the union of the sites' features."""
    graph = routing.build_trust_graph(list(sites), config.edges)
    if config.route:
        routing.validate_route(graph, config.route)
    preferred_order = np.random.default_rng(config.settings.seed).permutation([*sites]).tolist()
    if config.settings.uses_cumulative_replay:
        # The order hardly affects this method, and a small site discloses least if it is late.
        preferred_order = sorted(sites, key=lambda name: -sites[name].training_subject_count)
    return RunPlan(
        run_id=secrets.token_hex(16),
        route=list(config.route) or routing.find_covering_walk(graph, preferred_order),
        keys={name: site.keys for name, site in sites.items()},
        features=sorted({feature for site in sites.values() for feature in site.features}),
        settings=config.settings.model_dump_json(),
    )
