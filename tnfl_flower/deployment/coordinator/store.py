"""The coordinator's directory: its certificate, the sites' cards, the plan and its status."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from tnfl_flower.address import parse_address
from tnfl_flower.deployment import documents
from tnfl_flower.deployment.configs import PlanningConfig
from tnfl_flower.deployment.coordinator.certificate import create_certificate
from tnfl_flower.deployment.directories import create_private_directory, lock_directory
from tnfl_flower.deployment.documents import DeploymentPlan, SiteCard
from tnfl_flower.deployment.formats import v1
from tnfl_flower.deployment.reply_cache import ReplyCache
from tnfl_flower.options import RouteConfig
from tnfl_flower.output import validate_output_paths, write_files
from tnfl_strategies.planning import RunConfig, build_run_plan
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names

SETTINGS_FILE, PLAN_FILE, STATUS_FILE = "coordinator.json", "plan.json", "status.json"
CERTIFICATE_FILE, KEY_FILE = "server.crt", "server.key"
PLAN_HINT = "Run `tnfl coordinator plan` first."


class CoordinatorStore:
    """An existing coordinator directory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = v1.CoordinatorSettings.read(
            path / SETTINGS_FILE, "Run `tnfl coordinator init` first."
        )

    @classmethod
    def create(cls, path: Path, address: str, overwrite: bool = False) -> Self:
        """Create the directory. `overwrite` replaces the address and certificate, not the cards."""
        certificate, key = create_certificate(parse_address(address)[0])
        validate_output_paths([path / SETTINGS_FILE], overwrite)
        cards = cls(path).settings.cards if (path / SETTINGS_FILE).exists() else {}
        create_private_directory(path, CERTIFICATE_FILE)
        settings = v1.CoordinatorSettings(address=address, cards=cards).to_bytes()
        contents = {CERTIFICATE_FILE: certificate, KEY_FILE: key, SETTINGS_FILE: settings}
        with lock_directory(path):
            write_files(path, contents, overwrite=True, is_private=True)
        return cls(path)

    def register(self, card: SiteCard, overwrite: bool = False) -> None:
        """Add or update a site's card. A card with other keys needs `overwrite`."""
        cards = self.settings.cards
        if cards.get(card.name, card).fingerprint != card.fingerprint and not overwrite:
            raise TnflError(
                f"{card.name!r} is registered with other keys. --overwrite replaces them."
            )
        if duplicates := {name for name in cards if cards[name].node == card.node} - {card.name}:
            raise TnflError(
                f"{card.name!r} has the keys of {format_names(duplicates)}. Each site needs a "
                "separate directory."
            )
        self._update_settings(cards=dict(sorted((cards | {card.name: card}).items())))

    def build_plan(
        self, edges: list[tuple[str, str]], options: Mapping[str, Any]
    ) -> DeploymentPlan:
        """Build a plan from the registered cards. No site needs to be online."""
        settings = TrainingConfig.from_options(options)
        dropped = PlanningConfig.from_options(options).drop
        if unknown := sorted(set(dropped) - set(self.settings.cards)):
            raise TnflError(f"{format_names(unknown)} is not registered, so it cannot be dropped.")
        cards = {name: card for name, card in self.settings.cards.items() if name not in dropped}
        _validate_compatibility(cards, settings)
        remaining_edges = [edge for edge in edges if set(edge).isdisjoint(dropped)]
        config = RunConfig(settings, remaining_edges, RouteConfig.from_options(options).route)
        return DeploymentPlan(
            run=secrets.token_hex(16),
            address=self.settings.address,
            certificate=(self.path / CERTIFICATE_FILE).read_text(),
            code=documents.compute_code_fingerprint(),
            route=build_run_plan(documents.build_site_metadata(cards), config).route,
            cards=cards,
            dropped=list(dropped),
            **documents.serialize_settings(settings),
        )

    def save_plan(
        self, plan: DeploymentPlan, edges: list[tuple[str, str]], overwrite: bool
    ) -> None:
        """Make `plan` the current plan. `edges` are stored for the report."""
        if (self.path / PLAN_FILE).exists() and not overwrite:
            raise TnflError(
                "A plan exists already. --overwrite replaces it, and each site must then approve "
                "the new one."
            )
        self._update_settings(edges=edges)
        plan.write(self.path / PLAN_FILE)

    def load_plan(self) -> DeploymentPlan:
        """Return the current plan, or raise `TnflError` if it cannot be run."""
        plan = documents.read_plan(self.path / PLAN_FILE, PLAN_HINT)
        if plan.certificate != (self.path / CERTIFICATE_FILE).read_text():
            raise TnflError("The plan has an earlier certificate, so a new plan is needed.")
        return documents.require_runnable_plan(plan)

    def format_status(self) -> str:
        """Describe the progress of the current plan, whichever release made it."""
        plan, is_running = documents.read_plan(self.path / PLAN_FILE, PLAN_HINT), True
        with suppress(TnflError), lock_directory(self.path):
            is_running = False
        state = "Not started"
        if status := self.read_status(plan.fingerprint):
            seconds = (datetime.now(UTC) - status.since).total_seconds()
            state = f"{status.state} ({seconds:.0f} s ago)"
            if not is_running and status.state.startswith("Waiting"):
                state += "\nThe coordinator is not running: resume it."
        step_keys = ReplyCache(self.path, plan.fingerprint).list_keys()
        round_trip_count = len({key.partition("-")[0] for key in step_keys})
        hop_count = len(plan.route) * (2 if plan.method == "tnfl" else 1)
        return (
            f"Plan: {plan.fingerprint}\nRoute: {' -> '.join(plan.route)}\nHops finished: "
            f"{min(round_trip_count, hop_count)} of {hop_count}, over all phases\n{state}"
        )

    def read_status(self, plan_id: str) -> v1.Status | None:
        """Return the latest status of the plan `plan_id`, or None if it has not started."""
        path = self.path / STATUS_FILE
        status = v1.Status.read(path) if path.exists() else None
        return status if status and status.plan == plan_id else None

    def write_status(self, plan_id: str, state: str) -> None:
        v1.Status(plan=plan_id, state=state, since=datetime.now(UTC)).write(self.path / STATUS_FILE)

    def _update_settings(self, **changes: Any) -> None:
        self.settings = self.settings.model_copy(update=changes)
        with lock_directory(self.path):
            self.settings.write(self.path / SETTINGS_FILE)


def _validate_compatibility(cards: dict[str, SiteCard], settings: TrainingConfig) -> None:
    """Raise `TnflError` unless the sites of `cards` can train one clock with `settings`."""
    if len(cards) < 2:
        raise TnflError("A plan needs at least two sites. Run `tnfl coordinator register`.")
    if settings.method == "pooled":
        raise TnflError("--method pooled cannot be deployed: sites do not share their rows.")
    targets = {f"{card.target} in {card.unit or 'no unit'}" for card in cards.values()}
    if len(targets) > 1:
        raise TnflError(f"The sites have different targets: {format_names(sorted(targets))}.")
    for name, card in cards.items():
        other_features = set().union(*(cards[other].features for other in cards if other != name))
        folded = {feature.casefold() for feature in other_features - set(card.features)}
        unmatched = [feature for feature in card.features if feature not in other_features]
        if case_mismatches := [feature for feature in unmatched if feature.casefold() in folded]:
            raise TnflError(
                f"{name!r} spells {format_names(case_mismatches)} in another letter case than "
                "other sites."
            )
        if unmatched == card.features:
            raise TnflError(
                f"{name!r} shares no feature with any other site. It has "
                f"{format_names(card.features, 3)}."
            )
