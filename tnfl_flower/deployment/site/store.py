"""A site's directory: its keys, data settings, limits and peers, and the approved plan."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import AliasChoices, Field

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import inspect_centers
from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.operations.handler import Disclosure
from tnfl_clients.privacy.auc_budget import estimate_route_aucs
from tnfl_clients.privacy.encryption import PrivateKeys
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower._flower.keys import generate_node_key, load_node_key, serialize_public_node_key
from tnfl_flower.deployment import documents
from tnfl_flower.deployment.configs import SitePolicy
from tnfl_flower.deployment.directories import create_private_directory, lock_directory
from tnfl_flower.deployment.documents import DeploymentPlan, SiteCard, StoredPlan
from tnfl_flower.deployment.formats import base, v1, v2
from tnfl_flower.deployment.reply_cache import ReplyCache
from tnfl_flower.deployment.site.disclosure_log import DisclosureLog
from tnfl_strategies.protocol.configs import HardwareConfig
from tnfl_strategies.protocol.errors import TnflError, format_names

SETTINGS_FILE, SECRETS_FILE, CARD_FILE = "site.json", "keys.secret", "card.json"
APPROVAL_FILE, LOG_FILE = "approved.json", "log.jsonl"


class Peer(base.StoredModel):
    """An accepted site, and whether the model may be sent to it and received from it."""

    fingerprint: str
    send: bool
    receive: bool


class SiteSettings(v2.UnsignedDocument):
    """site.json. A field that one of the configuration classes gains must have a default."""

    policy: SitePolicy
    data: Path
    samples: Path | None
    data_config: DataConfig = Field(
        validation_alias=AliasChoices("data_config", v1.DATA_CONFIG_KEY)
    )
    hardware: HardwareConfig
    peers: dict[str, Peer] = Field(default_factory=dict)


class Approval(v2.UnsignedDocument):
    """approved.json: a plan, and the digest of the data at its approval, which is never sent."""

    plan: StoredPlan = Field(validation_alias=AliasChoices("plan", v1.PLAN_KEY))
    data_digest: str = Field(validation_alias=AliasChoices("data_digest", v1.DATA_DIGEST_KEY))


class SiteStore:
    """An existing site directory. A `center` argument is the site's data, if already loaded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = SiteSettings.read(path / SETTINGS_FILE, "Run `tnfl site init` first.")
        self.policy, self.name = self.settings.policy, self.settings.policy.name
        secrets = v1.Secrets.read(path / SECRETS_FILE)
        self.keys = PrivateKeys.from_bytes(bytes.fromhex(secrets.keys))
        self.node_key = load_node_key(secrets.node)

    @classmethod
    def create(
        cls, path: Path, data: Path, options: Mapping[str, Any], center: SiteDataset | None = None
    ) -> Self:
        """Create or reconfigure a site. An existing site keeps its keys, peers, log and limits."""
        previous = cls(path).settings if (path / SETTINGS_FILE).exists() else None
        for name in ("limit", "max_auc"):
            if previous and options.get(name) is None:
                options = {**options, name: getattr(previous.policy, name)}
        data_config, samples = DataConfig.from_options(options), options.get("samples")
        genes = data_config.genes and str(Path(data_config.genes).absolute())
        settings = SiteSettings(
            policy=SitePolicy.from_options(options),
            data=data.absolute(),
            samples=Path(samples).absolute() if samples else None,
            data_config=data_config.model_copy(update={"genes": genes}),
            hardware=HardwareConfig.from_options(options),
            peers=previous.peers if previous else {},
        )
        if previous and not options.get("overwrite"):
            raise TnflError(
                f"{path} is a site already. --overwrite changes its settings, and keeps its keys."
            )
        if settings.hardware.device == "cuda":
            # Only this case needs torch, which takes seconds to import.
            from tnfl_clients.hardware import resolve_device

            resolve_device(settings.hardware)
        center = center or _load_site_dataset(settings, seed=0)
        create_private_directory(path, SECRETS_FILE)
        with lock_directory(path):
            if not (path / SECRETS_FILE).exists():
                keys = PrivateKeys.generate().to_bytes().hex()
                secrets = v1.Secrets(keys=keys, node=generate_node_key())
                secrets.write(path / SECRETS_FILE, is_private=True)
            settings.write(path / SETTINGS_FILE)
            site = cls(path)
            card = site.build_card(center)
            count = card.training_subject_count
            site.open_log().add(Disclosure("card", "everyone", card.to_bytes(), count, count))
            card.write(path / CARD_FILE)
        return site

    @property
    def edges(self) -> frozenset[tuple[str, str]]:
        """The granted edges, as (sender, receiver)."""
        peers = self.settings.peers.items()
        outgoing = [(self.name, name) for name, peer in peers if peer.send]
        return frozenset(outgoing + [(name, self.name) for name, peer in peers if peer.receive])

    def open_log(self) -> DisclosureLog:
        return DisclosureLog(self.path / LOG_FILE)

    def build_card(self, center: SiteDataset) -> SiteCard:
        """Return the site's signed card for the data `center`."""
        return SiteCard(
            name=self.name,
            stored_keys=v1.Keys.from_public_keys(self.keys.public),
            node=serialize_public_node_key(self.node_key),
            target=center.data_config.target.casefold(),
            unit=center.data_config.target_unit,
            training_subject_count=center.get_split("train").subject_count,
            features=center.dataset.features,
        ).sign(self.keys)

    def accept(self, card: SiteCard, fingerprint: str, send: bool, receive: bool) -> None:
        """Pin the keys of a peer and grant it edges, replacing its earlier grants."""
        documents.verify_fingerprint(fingerprint, card.fingerprint, f"The card of {card.name!r}")
        if card.name == self.name:
            raise TnflError(f"The card has this site's name, {self.name!r}.")
        peer = Peer(fingerprint=card.fingerprint, send=send, receive=receive)
        peers = self.settings.peers | {card.name: peer}
        self.settings = self.settings.model_copy(update={"peers": peers})
        with lock_directory(self.path):
            self.settings.write(self.path / SETTINGS_FILE)

    def approve(self, plan: v1.Plan, fingerprint: str, center: SiteDataset | None = None) -> None:
        """Validate `plan` and store its approval, bound to the current data."""
        documents.verify_fingerprint(fingerprint, plan.fingerprint, "The plan")
        plan = self.validate_plan(plan)
        center = center or _load_site_dataset(self.settings, plan.settings.seed)
        if self.build_card(center) != plan.cards[self.name]:
            raise TnflError(
                "The site's data no longer match its card in the plan. Run `tnfl site init "
                "--overwrite`, and send the new card for a new plan."
            )
        approval = Approval(plan=plan, data_digest=center.dataset.compute_digest())
        archive_path = self.path / "plans" / f"{plan.fingerprint}.json"
        with lock_directory(self.path):
            has_started = ReplyCache(self.path, plan.fingerprint).directory.exists()
            if has_started and Approval.read(archive_path).data_digest != approval.data_digest:
                raise TnflError(
                    "The site's data changed after this plan started. Ask for a new plan."
                )
            approval.write(archive_path)
            approval.write(self.path / APPROVAL_FILE)

    def validate_plan(self, plan: v1.Plan) -> DeploymentPlan:
        """Return `plan`, or raise a `TnflError` that lists its conflicts with this site."""
        documents.verify_cards(plan)
        plan, peers = documents.require_runnable_plan(plan), self.settings.peers
        if self.name not in plan.cards or plan.cards[self.name].keys != self.keys.public:
            raise TnflError(f"The plan does not contain this site, {self.name!r}, with its keys.")
        errors = [
            f"The plan has other keys for {name!r} than those accepted here."
            for name, card in plan.cards.items()
            if name in peers and peers[name].fingerprint != card.fingerprint
        ]
        errors += [
            f"The route uses {' -> '.join(edge)}, which this site has not granted with "
            "`tnfl site accept`."
            for edge in dict.fromkeys(pairwise(plan.route))
            if self.name in edge and edge not in self.edges
        ]
        if (last_site := plan.route[-1]) not in (self.name, *peers):
            errors.append(f"Accept the card of {last_site!r}: it signs the clock to be evaluated.")
        if plan.method not in ("tnfl", *self.policy.allow):
            errors.append(
                f"The method {plan.method!r} discloses this site's local model to the coordinator. "
                f"It needs `tnfl site init --allow {plan.method} --max-auc 1`."
            )
        elif plan.method != "tnfl" and self.policy.max_auc < 1:
            errors.append(
                f"The method {plan.method!r} cannot enforce this site's max_auc="
                f"{self.policy.max_auc:g}. It needs `tnfl site init --max-auc 1`."
            )
        if errors:
            raise TnflError("\n".join(errors))
        return plan

    def format_expected_aucs(self, plan: DeploymentPlan) -> str:
        """Describe the expected membership AUC of this site's hand-offs and of the release."""
        if plan.method != "tnfl":
            return f"Membership AUC: not assessed for the method {plan.method!r}."
        settings, route = plan.settings, plan.route
        limit = min(self.policy.max_auc, settings.auc_limit)
        aucs = estimate_route_aucs(
            route,
            {name: card.training_subject_count for name, card in plan.cards.items()},
            math.ceil(len(plan.run_plan.features) * (1 - settings.screen)),
            limit,
            uses_closed_form=settings.uses_closed_form,
        )
        lines = [
            f"Expected membership AUC (limit {limit:g}; site {self.policy.max_auc:g}, "
            f"plan {settings.auc_limit:g}):"
        ]
        for index, (sender, receiver) in enumerate(pairwise([*route, None])):
            if sender == self.name or receiver is None:
                line = (
                    f"  {f'Hand-off to {receiver}' if receiver else 'Release'}: {aucs[index]:.2f}"
                )
                is_over_limit = sender == self.name and aucs[index] > limit
                lines.append(line + (". Over the limit: it may stop the run." * is_over_limit))
        return "\n".join(lines)

    def read_approval(self) -> Approval:
        return Approval.read(self.path / APPROVAL_FILE, "Approve a plan with `tnfl site approve`.")

    def load_approved_plan(
        self, center: SiteDataset | None = None
    ) -> tuple[DeploymentPlan, SiteDataset]:
        """Return the plan and the data, after verifying that the code and data are unchanged."""
        approval = self.read_approval()
        plan = self.validate_plan(approval.plan)
        center = center or _load_site_dataset(self.settings, plan.settings.seed)
        if center.dataset.compute_digest() != approval.data_digest:
            raise TnflError(
                "The site's data changed after the plan was approved. Restore them, or ask for a "
                "new plan."
            )
        return plan, center


def _load_site_dataset(settings: SiteSettings, seed: int) -> SiteDataset:
    """Load the only center in the site's data, or the center that has the site's name."""
    name, report = settings.policy.name, ValidationReport(DisclosurePolicy(settings.policy.limit))
    centers = inspect_centers(
        settings.data, settings.samples, settings.data_config, seed, report, name
    )
    report.raise_if_errors()
    matches = [center for center in centers if center.name == name or len(centers) == 1]
    if not matches:
        raise TnflError(
            f"The data contain the centers {format_names(center.name for center in centers)}. Set "
            "--name to one of them, or remove the center column to use all rows as one site."
        )
    dataset, values = matches[0].dataset, matches[0].dataset.values
    if isinstance(values, np.ndarray):
        # A view would keep the rows of the other centers in memory.
        values = values.copy(order="F")
    dataset = replace(dataset, metadata=dataset.metadata.assign(center=name), values=values)
    return SiteDataset(name, dataset, settings.data_config)
