"""A site's inputs to a run: its data, trust edges, hardware and disclosure policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.hardware import resolve_device
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.configs import HardwareConfig
from tnfl_strategies.protocol.errors import TnflError


@dataclass(frozen=True)
class Site:
    """One center as a party of the protocol. No message can change any of its attributes.

    Attributes
    ----------
    edges
        The trusted (sender, receiver) pairs that include this center. None trusts every center.
    on_hop_end
        Receives the model after each training hop. Only experiments set it, in a process that
        holds the rows of all centers.
    write_local_output
        Receives the center's name and its per-sample accelerations, which stay at the site.
    write_final_clock
        Receives the serialized clock at the end of a deployment.
    """

    center: SiteDataset
    site_count: int
    edges: frozenset[tuple[str, str]] | None
    hardware: HardwareConfig
    policy: DisclosurePolicy
    on_hop_end: Callable[[Preprocessor, Backbone, torch.device], None] | None = None
    write_local_output: Callable[[str, pd.DataFrame], None] | None = None
    write_final_clock: Callable[[bytes], None] | None = None

    @classmethod
    def create_all(
        cls,
        centers: Sequence[SiteDataset],
        edges: Sequence[tuple[str, str]] | None,
        hardware: HardwareConfig,
        **hooks: Any,
    ) -> list[Site]:
        """Return the sites of a run on one user's data. Each receives only its incident edges."""

        def select_edges(name: str) -> frozenset[tuple[str, str]] | None:
            return None if edges is None else frozenset(edge for edge in edges if name in edge)

        policy = DisclosurePolicy()
        return [
            cls(center, len(centers), select_edges(center.name), hardware, policy, **hooks)
            for center in centers
        ]

    def require_edge(self, sender: str, receiver: str) -> None:
        """Raise `TnflError` unless this site trusts the edge from `sender` to `receiver`."""
        if self.edges is not None and (sender, receiver) not in self.edges:
            raise TnflError(f"The edge {sender} -> {receiver} is rejected: it is not trusted.")

    @property
    def device(self) -> torch.device:
        return resolve_device(self.hardware)
