"""The P-384 key with which a SuperNode authenticates, in the encodings that Flower expects."""

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.supercore.primitives import asymmetric


def generate_node_key() -> str:
    """Return a new private key as PEM text."""
    return asymmetric.private_key_to_bytes(asymmetric.generate_key_pairs()[0]).decode()


def load_node_key(pem: str) -> EllipticCurvePrivateKey:
    """Parse the output of `generate_node_key`."""
    return asymmetric.bytes_to_private_key(pem.encode())


def serialize_public_node_key(private_key: EllipticCurvePrivateKey) -> str:
    """Return the public key of `private_key` as the PEM text that the SuperLink registers."""
    return asymmetric.public_key_to_bytes(private_key.public_key()).decode()
