"""Hop payloads: encrypted to the receiver (HPKE), signed by the sender, bound to one hop."""

import hashlib
import json
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import HopRequest, PublicKeys

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
SIGNATURE_BYTES = 64


@dataclass(frozen=True, repr=False)
class PrivateKeys:
    """A site's decryption key and signing key."""

    decryption: X25519PrivateKey
    signing: Ed25519PrivateKey

    @classmethod
    def generate(cls) -> PrivateKeys:
        return cls(X25519PrivateKey.generate(), Ed25519PrivateKey.generate())

    @classmethod
    def from_bytes(cls, data: bytes) -> PrivateKeys:
        return cls(
            X25519PrivateKey.from_private_bytes(data[:32]),
            Ed25519PrivateKey.from_private_bytes(data[32:]),
        )

    def to_bytes(self) -> bytes:
        return self.decryption.private_bytes_raw() + self.signing.private_bytes_raw()

    def sign(self, text: str) -> str:
        """Return the signature of `text` in hexadecimal."""
        return self.signing.sign(text.encode()).hex()

    @property
    def public(self) -> PublicKeys:
        return PublicKeys(
            sealing=self.decryption.public_key().public_bytes_raw().hex(),
            signing=self.signing.public_key().public_bytes_raw().hex(),
        )


def verify_signature(text: str, signature: str, signer: PublicKeys) -> bool:
    """Return whether `signature` is the output of `PrivateKeys.sign(text)` for `signer`."""
    try:
        public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer.signing))
        public_key.verify(bytes.fromhex(signature), text.encode())
    except InvalidSignature, ValueError:
        return False
    return True


def encrypt_and_sign(plaintext: bytes, request: HopRequest, keys: PrivateKeys) -> bytes:
    """Return the signature and the ciphertext for the site that follows `request.index`."""
    receiver = request.plan.keys[request.plan.route[request.index + 1]]
    context = _compute_context(request, request.index)
    public_key = X25519PublicKey.from_public_bytes(bytes.fromhex(receiver.sealing))
    ciphertext = SUITE.encrypt(plaintext, public_key, info=context)
    return keys.signing.sign(context + hashlib.sha256(ciphertext).digest()) + ciphertext


def verify_and_decrypt(request: HopRequest, keys: PrivateKeys) -> bytes:
    """Return the plaintext of `request.encrypted_payload`, or raise `TnflError`."""
    sender, payload = request.plan.route[request.index - 1], request.encrypted_payload
    context = _compute_context(request, request.index - 1)
    signature, ciphertext = payload[:SIGNATURE_BYTES], payload[SIGNATURE_BYTES:]
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(request.plan.keys[sender].signing))
    try:
        key.verify(signature, context + hashlib.sha256(ciphertext).digest())
        return SUITE.decrypt(ciphertext, keys.decryption, info=context)
    except InvalidSignature, InvalidTag:
        raise TnflError(
            f"The encrypted payload is rejected: it was altered, or {sender!r} did not sign it for "
            "this run and hop."
        ) from None


def _compute_context(request: HopRequest, sender_index: int) -> bytes:
    """Return the digest that binds a payload to its plan, preprocessor, phase and edge."""
    edge = request.plan.route[sender_index : sender_index + 2]
    digests = request.plan.compute_digest(), hashlib.sha256(request.preprocessor).hexdigest()
    fields = ["tnfl envelope", *digests, request.phase, sender_index, *edge]
    return hashlib.sha256(json.dumps(fields).encode()).digest()
