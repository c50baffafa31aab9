"""Format 1, introduced by release 0.1.0. Frozen: see the package docstring."""

import hashlib
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue

from tnfl_clients.privacy.encryption import PrivateKeys, verify_signature
from tnfl_flower.deployment.formats import base
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import PublicKeys

Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
Phase = Literal["survey", "training"]
STATISTICS_PHASE: Phase = "survey"
TRAINING_PHASE: Phase = "training"

# Keys that format 2 renames: in route records and approvals, in approvals, and in site.json.
PLAN_KEY, DATA_DIGEST_KEY, DATA_CONFIG_KEY = "agreement", "data", "columns"

DEFAULT_SETTINGS: dict[str, JsonValue] = {
    "method": "tnfl",
    "preset": "default",
    "backbone": "agemoe",
    "replay": None,
    "seed": 0,
    "screen": 0.0,
    "overrides": {},
}
_LAYER_SIZES = {
    "width": 64,
    "heads": 1,
    "feedforward": 128,
    "experts": 6,
    "expert_width": 256,
    "dropout": 0.1,
    "mlp_width": 256,
    "transformer_tokens": 4,
    "transformer_heads": 4,
}
_PRESET_LAYER_SIZES: dict[str, dict[str, float]] = {
    "default": {"experts": 10, "expert_width": 16, "dropout": 0.0},
    "paper-ukb": {},
    "paper-geo": {"width": 256, "heads": 4, "feedforward": 512, "experts": 12, "expert_width": 512},
}


def compute_sha256(data: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `data`."""
    return hashlib.sha256(data).hexdigest()


def compute_fingerprint(*parts: str) -> str:
    """Return a 128-bit digest of `parts`, in groups of four digits that are easy to read aloud."""
    digits = compute_sha256(json.dumps(parts).encode())[:32]
    return "-".join(digits[start : start + 4] for start in range(0, 32, 4))


class Document(base.Document):
    format: Literal[1] = 1


class Keys(base.StoredModel):
    """The public X25519 and Ed25519 keys of a site, in hexadecimal."""

    encryption: str = Field(alias="sealing")
    signing: str

    @classmethod
    def from_public_keys(cls, keys: PublicKeys) -> Self:
        return cls(encryption=keys.sealing, signing=keys.signing)


class SignedDocument(Document):
    """The signature covers `signature_prefix` and the compact JSON of all other fields."""

    signature_prefix: ClassVar[str]
    signature: str = ""

    def sign(self, keys: PrivateKeys) -> Self:
        """Return a copy with the signature of `keys`."""
        return self.model_copy(update={"signature": keys.sign(self._get_signed_text())})

    def is_signed_by(self, signer: PublicKeys) -> bool:
        return verify_signature(self._get_signed_text(), self.signature, signer)

    def _get_signed_text(self) -> str:
        return f"{self.signature_prefix} {self.model_dump_json(exclude={'signature'})}"


class SiteCard(SignedDocument):
    """card.json: all that a site publishes about itself. `node` is its SuperNode's public key."""

    display_name = "a site's card"
    signature_prefix = "tnfl SiteCard"

    name: Name
    stored_keys: Keys = Field(alias="keys")
    node: str
    target: str
    unit: str
    training_subject_count: int = Field(alias="training_people")
    features: list[str]

    @classmethod
    def read(cls, path: Path, hint: str = "") -> Self:
        """Read `path`, and verify that the card's key signed it."""
        card = super().read(path, hint)
        if not card.is_signed_by(card.keys):
            raise TnflError(f"{path} was changed after its site signed it.")
        return card

    @property
    def keys(self) -> PublicKeys:
        return PublicKeys(sealing=self.stored_keys.encryption, signing=self.stored_keys.signing)

    @property
    def fingerprint(self) -> str:
        """Covers the name and the keys only, so it does not change with the site's data."""
        keys = self.stored_keys
        return compute_fingerprint(self.name, keys.encryption, keys.signing, self.node)


class Receipt(SignedDocument):
    """A site's attestation of one hop: the digests of its input and output, and its log's head."""

    signature_prefix = "tnfl Receipt"

    plan: str
    phase: Phase = Field(alias="lap")
    index: int
    received: str
    sent: str
    log: str


class Plan(Document):
    """plan.json: the sites, route, settings and code that each steward approves.

    `stored_settings` is the JSON object as it was written. It is never validated or completed by
    the installed `TrainingConfig`, whose fields and defaults change between releases.
    """

    display_name = "a plan"

    run: str
    address: str
    certificate: str
    code: str
    stored_settings: dict[str, JsonValue] = Field(alias="settings")
    route: list[str]
    cards: dict[str, SiteCard]
    dropped: list[Name] = Field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.model_dump_json())

    @property
    def method(self) -> JsonValue:
        return self.stored_settings.get("method")

    def get_architecture(self) -> dict[str, Any]:
        """Return the object that the header of this plan's clock must have as its architecture."""
        settings: dict[str, Any] = self.stored_settings
        try:
            sizes = _LAYER_SIZES | _PRESET_LAYER_SIZES[settings["preset"]] | settings["overrides"]
            has_linear_path = (
                settings["method"] != "fedavg"
                and (settings["preset"], settings["backbone"]) == ("default", "agemoe")
                and settings["replay"] in (None, "moments")
            )
            model = {"backbone": settings["backbone"], "skip": has_linear_path}
        except KeyError, TypeError:
            raise TnflError("The plan's settings are not valid in format 1.") from None
        return {name: sizes[name] for name in _LAYER_SIZES} | model | {"members": 0, "layers": []}


class LogEntry(Document):
    """One line of log.jsonl. `previous` is the `hash` of the line before, or empty."""

    time: str
    plan: str
    description: str = Field(alias="what")
    recipient: str = Field(alias="to")
    subject_count: int = Field(alias="people")
    min_cell_size: int = Field(alias="smallest")
    size: int
    sha256: str
    previous: str
    hash: str = ""

    @staticmethod
    def compute_hash(line: bytes) -> str:
        """Return the digest of a stored line without its last member, which is the hash."""
        return compute_sha256(re.sub(rb',"hash":"\w*"}\s*$', b"}", line))


class Secrets(Document):
    """keys.secret: a site's private keys in hexadecimal, and its SuperNode's key as PEM."""

    keys: str = Field(repr=False)
    node: str = Field(repr=False)


class CoordinatorSettings(Document):
    """coordinator.json: the address, the registered cards and the latest plan's trust graph."""

    address: str
    cards: dict[str, SiteCard] = Field(default_factory=dict)
    edges: list[tuple[str, str]] = Field(default_factory=list)


class Status(Document):
    """status.json: the latest state of the plan with the fingerprint `plan`."""

    plan: str
    state: str
    since: datetime
