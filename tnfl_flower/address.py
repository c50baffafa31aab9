"""Parsing of `HOST:PORT` addresses."""

import re

from tnfl_strategies.protocol.errors import TnflError

ADDRESS_PATTERN = re.compile(r"([A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")


def parse_address(address: str) -> tuple[str, int]:
    """Return the host, without the brackets of an IPv6 literal, and the port."""
    if not (match := ADDRESS_PATTERN.fullmatch(address)) or not 0 < int(match[2]) < 2**16:
        raise TnflError(f"Invalid address {address!r}: expected HOST:PORT.")
    return match[1].strip("[]"), int(match[2])


def is_loopback(address: str) -> bool:
    """Return whether the host of `address` is a loopback name or address."""
    host, _ = parse_address(address)
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", host.lower()))


def get_listen_address(address: str) -> tuple[str, int]:
    """Return the address to bind: all interfaces, unless `address` is a loopback address."""
    host, port = parse_address(address)
    wildcard_host = "::" if ":" in host else "0.0.0.0"
    return host if is_loopback(address) else wildcard_host, port
