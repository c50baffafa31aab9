"""Options of a run, from the command line, from Python or from Flower's run config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator

from tnfl_clients.data.config import DataConfig
from tnfl_strategies.protocol.base_config import BaseConfig, NameList, parse_paths
from tnfl_strategies.protocol.configs import HardwareConfig, TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names


class FlowerRunPaths(BaseConfig):
    """Input and output paths of `flwr run`."""

    data: str = ""
    samples: str = ""
    out: str = ""
    trust: str = ""
    overwrite: bool = False

    def get_output_directory(self, run_id: int) -> Path:
        """Return `out` as an absolute path, or a default that contains `run_id`."""
        return Path(self.out or f"runs/flwr-{run_id}").absolute()


class RouteConfig(BaseConfig):
    """An explicit route."""

    route: NameList = Field((), description="Centers in order. Default: a short trusted walk.")


class CrossFittingConfig(BaseConfig):
    """With 0 folds, only the test rows get an acceleration."""

    folds: int = Field(0, description="Cross-fit age acceleration for all rows, in 2 to 10 folds.")

    @field_validator("folds")
    @classmethod
    def _validate_folds(cls, folds: int) -> int:
        if folds and not 2 <= folds <= 10:
            raise ValueError("expected 0, or 2 to 10")
        return folds


@dataclass(frozen=True)
class RunOptions:
    """The validated options of one training run."""

    training: TrainingConfig
    data: DataConfig
    hardware: HardwareConfig
    route: tuple[str, ...]

    @classmethod
    def from_options(cls, options: Mapping[str, Any], has_trust_graph: bool) -> Self:
        """Validate `options`, and reject combinations in which one would have no effect."""
        training = TrainingConfig.from_options(options)
        route = RouteConfig.from_options(options).route
        if training.method == "pooled" and (route or has_trust_graph):
            raise TnflError("The method 'pooled' takes neither --route nor --trust.")
        data, hardware = DataConfig.from_options(options), HardwareConfig.from_options(options)
        return cls(training, data, hardware, route)


def list_input_files(options: Mapping[str, Any]) -> list[object]:
    """Return the values of all options that name input files."""
    names = ("samples", "genes", "string", "string_names")
    return [*map(options.get, names), *parse_paths(options.get("gene_sets") or [])]


def validate_arguments(function_name: str, arguments: Mapping[str, Any], expected: Any) -> None:
    """Raise `TnflError` if `arguments` has a key that the TypedDict `expected` lacks."""
    if unknown := sorted(set(arguments) - expected.__required_keys__ - expected.__optional_keys__):
        raise TnflError(f"{function_name} has no option {format_names(unknown)}.")
