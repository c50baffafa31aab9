"""Base class and field types of validated configuration."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tnfl_strategies.protocol.errors import TnflError


@dataclass(frozen=True)
class CliOption:
    """Field annotation that overrides the flag or the metavar of the generated CLI option."""

    flag: str | None = None
    metavar: str | None = None


def parse_list(value: Any) -> Any:
    """Split a comma-separated string, the only list syntax that Flower's run config allows."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def parse_paths(value: Any) -> Any:
    """Return a list of paths. The name of an existing file is not split at commas."""
    is_single = isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).exists())
    return [value] if is_single else parse_list(value)


def parse_pairs(value: Any) -> Any:
    """Convert `NAME=VALUE` items to a dict. Mappings are returned unchanged."""
    value = parse_list(value)
    if not isinstance(value, list | tuple):
        return value
    if not all("=" in item for item in value):
        raise ValueError("expected NAME=VALUE")
    pairs = (item.partition("=") for item in value)
    return {name.strip(): text.strip() for name, _, text in pairs}


def build_choices_validator(choices: Any) -> BeforeValidator:
    """Return a validator for a list of the literal type `choices`, or "all", or "none"."""

    def expand_choices(value: Any) -> Any:
        names = list(dict.fromkeys(parse_list(value)))
        return get_args(choices) if names == ["all"] else () if names == ["none"] else names

    return BeforeValidator(expand_choices)


NameList = Annotated[tuple[str, ...], BeforeValidator(parse_list)]
Seed = Annotated[int, Field(ge=0, lt=2**63, description="Seed of the split and of training.")]
Overrides = Annotated[
    dict[str, float],
    BeforeValidator(parse_pairs),
    CliOption("--set", "NAME=VALUE"),
    Field(description="Override one hyperparameter of the preset."),
]


class BaseConfig(BaseModel):
    """Immutable configuration. Each field that has a description is also a CLI option."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values`, and raise a `TnflError` that names each invalid one."""
        try:
            return cls(**values)
        except ValidationError as error:
            reasons = [
                " ".join([*map(str, detail["loc"][:1]), f"{detail['input']!r}: {detail['msg']}"])
                for detail in error.errors()
            ]
            raise TnflError(f"Invalid setting: {'; '.join(reasons)}.") from None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate the entries of `options` that are fields. None and "" select the default."""
        values = {name: options.get(name) for name in cls.model_fields}
        return cls.from_values(
            **{name: value for name, value in values.items() if value is not None and value != ""}
        )
