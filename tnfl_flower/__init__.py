"""TNFL: one aging clock from centers that cannot pool their data."""

import gc
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Flower and Ray read these at import, and would otherwise send telemetry or install
# packages. `flwr run` imports this file before it starts its SuperLink, so keep its imports light.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    RAY_USAGE_STATS_ENABLED="0",
)
# Threads that spin while they wait make a run many times slower when any core is busy.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# In a checkout or a Flower app bundle, the other three packages are in source roots beside this
# one. They take precedence over an installed copy, which could be another version.
for _name in ("strategies", "clients", "dann"):
    _source_root = Path(__file__).parents[1] / _name
    if (_source_root / f"tnfl_{_name}").is_dir():
        sys.path[:] = dict.fromkeys([str(_source_root), *sys.path])

if TYPE_CHECKING:
    from tnfl_flower.analysis.association.api import Association as Association
    from tnfl_flower.analysis.association.api import associate as associate
    from tnfl_flower.analysis.biology.enrichment import enrich as enrich
    from tnfl_flower.analysis.explanation.api import explain as explain
    from tnfl_flower.deployment.loopback.api import rehearse as rehearse
    from tnfl_flower.deployment.route_record import verify as verify
    from tnfl_flower.experiments.compare import compare as compare
    from tnfl_flower.experiments.dann.evaluate import dann_evaluate as dann_evaluate
    from tnfl_flower.experiments.dann.intervene import dann_intervene as dann_intervene
    from tnfl_flower.experiments.dann.train import dann_train as dann_train
    from tnfl_flower.experiments.sweep import sweep as sweep
    from tnfl_flower.prediction.estimator import Clock as Clock
    from tnfl_flower.reporting.findings import Findings as Findings
    from tnfl_flower.simulated import simulate as simulate
    from tnfl_flower.training.api import train as train
    from tnfl_flower.training.result import Result as Result
    from tnfl_flower.validation import Checked as Checked
    from tnfl_flower.validation import check as check
    from tnfl_flower.validation import read as read
    from tnfl_strategies.protocol.errors import TnflError as TnflError

_EXPORT_MODULES = {
    "Association": "tnfl_flower.analysis.association.api",
    "Checked": "tnfl_flower.validation",
    "Clock": "tnfl_flower.prediction.estimator",
    "Findings": "tnfl_flower.reporting.findings",
    "Result": "tnfl_flower.training.result",
    "TnflError": "tnfl_strategies.protocol.errors",
    "associate": "tnfl_flower.analysis.association.api",
    "check": "tnfl_flower.validation",
    "compare": "tnfl_flower.experiments.compare",
    "dann_train": "tnfl_flower.experiments.dann.train",
    "dann_evaluate": "tnfl_flower.experiments.dann.evaluate",
    "dann_intervene": "tnfl_flower.experiments.dann.intervene",
    "enrich": "tnfl_flower.analysis.biology.enrichment",
    "explain": "tnfl_flower.analysis.explanation.api",
    "rehearse": "tnfl_flower.deployment.loopback.api",
    "verify": "tnfl_flower.deployment.route_record",
    "read": "tnfl_flower.validation",
    "simulate": "tnfl_flower.simulated",
    "sweep": "tnfl_flower.experiments.sweep",
    "train": "tnfl_flower.training.api",
}
__all__ = sorted(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Garbage collection over torch's new objects would take a fifth of the import time.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module(_EXPORT_MODULES[name]), name)
    finally:
        if was_enabled:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
