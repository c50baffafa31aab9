"""The handler that describes a site to the coordinator of a run on one user's data."""

from collections.abc import Iterator

from tnfl_clients.operations.handler import (
    OPERATION_NOT_APPROVED,
    ApprovedPlan,
    Disclosure,
    Handler,
    RunState,
    register_handler,
)
from tnfl_clients.site import Site
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import Payload, SiteMetadata
from tnfl_strategies.protocol.operations import DISCOVER


@register_handler
class DiscoveryHandler(Handler[Payload, SiteMetadata]):
    operation = DISCOVER

    def authorize(self, request: Payload, approved: ApprovedPlan) -> None:
        """Always raise, because a deployment takes the metadata from the signed site cards."""
        raise TnflError(OPERATION_NOT_APPROVED)

    def get_step_key(self, request: Payload) -> str:
        return "discover"

    def handle(self, request: Payload, site: Site, state: RunState) -> SiteMetadata:
        return SiteMetadata(
            name=site.center.name,
            site_count=site.site_count,
            features=site.center.dataset.features,
            training_subject_count=site.center.get_split("train").subject_count,
            keys=state.keys.public,
        )

    def describe_disclosures(
        self, request: Payload, response: SiteMetadata, site: Site
    ) -> Iterator[Disclosure]:
        count = response.training_subject_count
        yield Disclosure("card", subject_count=count, min_cell_size=count)
