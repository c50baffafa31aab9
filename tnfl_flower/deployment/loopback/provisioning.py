"""Creation of the coordinator and site directories of a loopback deployment."""

import socket
from collections.abc import Mapping, Sequence
from itertools import pairwise, permutations
from pathlib import Path
from typing import Any, get_args

from tnfl_clients.data.splits import SiteDataset
from tnfl_flower.deployment.configs import OptInMethod
from tnfl_flower.deployment.coordinator.store import CoordinatorStore
from tnfl_flower.deployment.documents import SiteCard
from tnfl_flower.deployment.site.store import CARD_FILE, SiteStore
from tnfl_strategies.protocol.configs import TrainingConfig


def find_free_address() -> str:
    """Return a loopback address whose port is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def provision_deployment(
    root: Path,
    centers: Sequence[SiteDataset],
    edges: list[tuple[str, str]],
    options: Mapping[str, Any],
) -> tuple[CoordinatorStore, list[SiteStore]]:
    """Perform under `root` all steps of the coordinator and the stewards that precede a run."""
    coordinator = CoordinatorStore.create(root / "coordinator", find_free_address())
    allow = [method for method in get_args(OptInMethod) if method == options.get("method")]
    # The sites take the plan's limit, so that a rehearsal has the results of `train`.
    max_auc = TrainingConfig.from_options(options).auc_limit
    sites = [
        SiteStore.create(
            root / f"site-{number}",
            options["data"],
            {**options, "allow": allow, "max_auc": max_auc, "name": center.name},
            center,
        )
        for number, center in enumerate(centers, 1)
    ]
    cards = {site.name: SiteCard.read(site.path / CARD_FILE) for site in sites}
    for card in cards.values():
        coordinator.register(card)
    plan = coordinator.build_plan(edges, options)
    coordinator.save_plan(plan, edges, overwrite=False)
    # Grants that the route does not use have no effect, and their number is quadratic.
    route_edges = set(pairwise(plan.route))
    for site, peer in permutations(sites, 2):
        send, receive = (site.name, peer.name) in route_edges, (peer.name, site.name) in route_edges
        if send or receive or peer.name == plan.route[-1]:
            site.accept(cards[peer.name], cards[peer.name].fingerprint, send, receive)
    for site, center in zip(sites, centers, strict=True):
        site.approve(plan, plan.fingerprint, center)
    return coordinator, sites
