"""Plans and message headers as the installed code uses them. `formats` defines their bytes."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tnfl_flower.deployment.formats import v1, v2
from tnfl_flower.deployment.formats.base import read_document
from tnfl_flower.deployment.formats.v1 import Receipt as Receipt
from tnfl_flower.deployment.formats.v1 import SiteCard as SiteCard
from tnfl_flower.deployment.formats.v1 import compute_sha256 as compute_sha256
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.messages import Payload, RunPlan, SiteMetadata

PACKAGES = ("tnfl_clients", "tnfl_dann", "tnfl_strategies", "tnfl_flower")


class DeploymentPlan(v2.Plan):
    """A plan in the latest format, with its settings as the installed code interprets them."""

    @property
    def settings(self) -> TrainingConfig:
        """Raises `TnflError` for an unknown setting, which could otherwise go unenforced."""
        if unknown := sorted(set(self.stored_settings) - set(TrainingConfig.model_fields)):
            raise TnflError(
                f"The plan has the setting {format_names(unknown)}, which this tnfl does not know. "
                "Install the same tnfl as the coordinator."
            )
        return TrainingConfig.from_values(**self.stored_settings)

    @property
    def run_plan(self) -> RunPlan:
        """The fingerprint is the `run_id`, which binds every encrypted payload to this plan."""
        return RunPlan(
            run_id=self.fingerprint,
            route=self.route,
            keys={name: card.keys for name, card in self.cards.items()},
            features=sorted({name for card in self.cards.values() for name in card.features}),
            settings=self.settings.model_dump_json(),
        )


StoredPlan = Annotated[DeploymentPlan | v1.Plan, Field(discriminator="format")]
"""A plan of any release. It can be shown and verified, but only run by the code that made it."""


class MessageHeader(Payload):
    """Accompanies each message and reply of a deployment.

    The coordinator adds to a reply the `seconds` that it took, for the report of a resumed run.
    """

    plan: str
    seconds: float = 0
    receipts: list[Receipt] = Field(default_factory=list)


def read_plan(path: Path, hint: str = "") -> v1.Plan:
    """Read a plan of any format."""
    return read_document(path, StoredPlan, v1.Plan.display_name, hint)


def serialize_settings(settings: TrainingConfig) -> dict[str, Any]:
    """Return the fields of a `DeploymentPlan` that `settings` determines."""
    return {
        "stored_settings": settings.model_dump(mode="json"),
        "architecture": settings.architecture.model_dump(mode="json"),
    }


def require_runnable_plan(plan: v1.Plan) -> DeploymentPlan:
    """Return `plan`, or raise `TnflError` unless the installed code would write it identically."""
    code = compute_code_fingerprint()
    if not isinstance(plan, DeploymentPlan) or plan.code != code:
        raise TnflError(
            f"The plan was made with the code {plan.code!r}, and the installed code is {code!r}. "
            "Install the same tnfl that made it. Otherwise a new plan is needed: the coordinator "
            "runs `tnfl coordinator plan --overwrite`, and each site approves it."
        )
    if plan.model_copy(update=serialize_settings(plan.settings)) != plan:
        raise TnflError("The plan's settings are incomplete, or do not give its architecture.")
    return plan


def compute_code_fingerprint() -> str:
    """Return the fingerprint of the installed tnfl source."""
    parts = []
    for package in PACKAGES:
        root = Path(str(files(package)))
        paths = sorted((path.relative_to(root).as_posix(), path) for path in root.rglob("*.py"))
        parts += [f"{package}/{name}\n{path.read_text('utf-8')}" for name, path in paths]
    return v1.compute_fingerprint(*parts)


def verify_fingerprint(expected: str, actual: str, subject: str) -> None:
    """Raise `TnflError` unless the fingerprints match. `expected` may differ in case or spacing."""
    if "".join(filter(str.isalnum, expected.lower())) != actual.replace("-", ""):
        raise TnflError(
            f"{subject} does not have that fingerprint. Unless --fingerprint is mistyped, the file "
            "may have been swapped."
        )


def verify_cards(plan: v1.Plan) -> None:
    """Raise `TnflError` unless the route covers exactly the cards, and each site signed its own."""
    if set(plan.route) != set(plan.cards) or len(plan.cards) < 2:
        raise TnflError("The plan's route must visit each of two or more sites.")
    for name, card in plan.cards.items():
        if card.name != name or not card.is_signed_by(card.keys):
            raise TnflError(f"In the plan, the card of {name!r} has an invalid signature.")


def build_site_metadata(cards: Mapping[str, SiteCard]) -> dict[str, SiteMetadata]:
    """Return, by name, what the sites would reply to a discovery request."""
    return {
        name: SiteMetadata(
            name=name,
            site_count=len(cards),
            features=card.features,
            training_subject_count=card.training_subject_count,
            keys=card.keys,
        )
        for name, card in sorted(cards.items())
    }


def format_plan(plan: v1.Plan) -> str:
    """Describe `plan` for a steward. A setting is omitted only if it has its default of 0.1.0."""
    feature_sets = [set(card.features) for card in plan.cards.values()]
    settings = {
        name: value
        for name, value in plan.stored_settings.items()
        if value != v1.DEFAULT_SETTINGS.get(name)
    } or {"settings": "the defaults"}
    first_card = plan.cards[plan.route[0]]
    lines = [
        f"Predicts: {first_card.target} {first_card.unit and f'({first_card.unit})'}",
        f"Route: {' -> '.join(plan.route)}",
        *(
            f"  {card.name}: {card.training_subject_count} training subjects, "
            f"{len(card.features)} features, {card.fingerprint}"
            for card in plan.cards.values()
        ),
        *(f"Dropped: {name}" for name in plan.dropped),
        f"Features: {len(set.union(*feature_sets))} in total, "
        f"{len(set.intersection(*feature_sets))} at every site",
        *(f"{name.capitalize()}: {value}" for name, value in settings.items()),
        f"Coordinator: {plan.address}",
        f"Code: {plan.code}",
    ]
    # A plan comes from another party, and must not send control characters to the terminal.
    return "\n".join("".join(filter(str.isprintable, line)).rstrip() for line in lines)
