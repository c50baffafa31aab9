"""Metadata that records how a result was produced."""

from importlib.metadata import version
from typing import Any

from tnfl_strategies.protocol.configs import TrainingConfig


def get_package_versions() -> dict[str, str]:
    """Return the installed versions of the packages that determine a result."""
    return {name: version(name) for name in ("tnfl", "flwr", "torch")}


def build_provenance(config: TrainingConfig, route: list[str]) -> dict[str, Any]:
    """Return the settings, route and versions that a clock file and `metrics.json` record."""
    replay = config.replay_kind if config.method == "tnfl" else None
    details = {"replay": replay, "route": route, "versions": get_package_versions()}
    return config.model_dump() | details
