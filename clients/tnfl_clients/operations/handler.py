"""The interface that the site-side implementation of every operation must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flwr.app import RecordDict

from tnfl_clients.privacy.encryption import PrivateKeys
from tnfl_clients.site import Site
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import Payload, RunPlan
from tnfl_strategies.protocol.operations import Operation

# Recipients, as the disclosure log spells them.
COORDINATOR, EVERYONE = "the coordinator", "everyone"
PLAN_NOT_APPROVED = "The plan is rejected: it is not the one that the steward approved."
OPERATION_NOT_APPROVED = "The request is rejected: the approved plan does not have this operation."


class Disclosure(NamedTuple):
    """An item that leaves a site. In a handler's disclosure, empty `data` means the whole reply.

    `subject_count` subjects contribute to the item, and at least `min_cell_size` to each statistic.
    `details` is text for the steward, and must contain only what the item discloses.
    """

    description: str
    recipient: str = COORDINATOR
    data: bytes = b""
    subject_count: int = 0
    min_cell_size: int = 0
    details: str = ""


@dataclass(frozen=True)
class ApprovedPlan:
    """The plan that the steward approved, against which a deployed site checks each request.

    `verify_preprocessor` and `verify_clock` raise `TnflError` unless the last site of the route
    signed their argument.
    """

    plan: RunPlan
    settings: TrainingConfig
    verify_preprocessor: Callable[[bytes], None]
    verify_clock: Callable[[bytes], None]

    def require_method(self, method: str) -> None:
        """Raise `TnflError` unless the plan trains with `method`."""
        if self.settings.method != method:
            raise TnflError(OPERATION_NOT_APPROVED)


@dataclass(repr=False)
class RunState:
    """What a site retains between the messages of one run. `completed_steps` holds step keys."""

    private_keys: bytes = field(default_factory=lambda: PrivateKeys.generate().to_bytes())
    completed_steps: list[str] = field(default_factory=list)
    plan_digest: str = ""

    @property
    def keys(self) -> PrivateKeys:
        return PrivateKeys.from_bytes(self.private_keys)


class Handler[Request: Payload | RecordDict, Response: Payload | RecordDict](ABC):
    """The site's side of one `operation`.

    A deployed site calls the four methods in the order below, and writes the disclosures to its log
    before the reply leaves. A run on one user's data needs no approval and has no log.
    """

    operation: Operation[Request, Response]

    @abstractmethod
    def authorize(self, request: Request, approved: ApprovedPlan) -> None:
        """Raise `TnflError` unless the plan permits `request`.

        This must bound the set of step keys, because each key is one query of the site's data.
        """

    @abstractmethod
    def get_step_key(self, request: Request) -> str:
        """Return a file name, unique among all operations, for this step of the plan.

        A deployed site executes each key once. It returns the stored reply to an identical request,
        and rejects a different one. An operation runs several times by returning several keys.
        """

    @abstractmethod
    def handle(self, request: Request, site: Site, state: RunState) -> Response:
        """Compute the response, within the limits of `site.policy`."""

    @abstractmethod
    def describe_disclosures(
        self, request: Request, response: Response, site: Site
    ) -> Iterable[Disclosure]:
        """Return one or more log items that cover all of `response`.

        A deployed site withholds the reply if there is no item, or if an item's `min_cell_size` is
        below that of `site.policy`.
        """


HANDLERS: dict[str, Handler[Any, Any]] = {}
"""By message type. Complete once `tnfl_clients.app` has been imported."""


def register_handler[H: Handler[Any, Any]](handler_type: type[H]) -> type[H]:
    """Class decorator that adds an instance to `HANDLERS`. A missing method raises `TypeError`."""
    handler = handler_type()
    if HANDLERS.setdefault(handler.operation.message_type, handler) is not handler:
        raise ValueError(f"Message type {handler.operation.message_type!r} has two handlers.")
    return handler_type
