"""Options of `tnfl dann`. Imports are light, since `tnfl --help` loads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from tnfl_clients.data.config import DataArguments
from tnfl_dann.hyperparameters import (
    DEFAULT,
    NUMERIC_HYPERPARAMETERS,
    PAPER,
    BaselineName,
    DannHyperparameters,
)
from tnfl_strategies.protocol.base_config import (
    BaseConfig,
    CliOption,
    NameList,
    Overrides,
    Seed,
    build_choices_validator,
    parse_list,
)
from tnfl_strategies.protocol.configs import HardwareArguments
from tnfl_strategies.protocol.errors import TnflError, format_names

DannPreset = Literal["default", "paper"]
FilterMode = Literal["both", "with", "without"]
DEFAULT_ATTRIBUTES = ("center", "sex", "tissue", "platform")
ALPHAS: dict[DannPreset, tuple[float, ...]] = {
    "default": (0, 0.3, 1),
    "paper": (0, 0.5, 1, 5, 20, 50),
}


def _parse_numbers(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else parse_list(value)


class Candidate(NamedTuple):
    """One point of the search grid."""

    alpha: float
    has_filter: bool

    @property
    def name(self) -> str:
        """The value of the column `model` in result tables."""
        return f"alpha {self.alpha:g}{', filter' * self.has_filter}"


class DannConfig(BaseConfig):
    """The model and its search grid."""

    attributes: NameList = Field(
        (),
        description="Label columns that the adversary predicts. Default: those of "
        f"{', '.join(DEFAULT_ATTRIBUTES)} that the data have.",
    )
    alpha: Annotated[
        tuple[NonNegativeFloat, ...], BeforeValidator(_parse_numbers), CliOption(metavar="X,Y")
    ] = Field((), description="Adversarial weights to select from. Default: the preset's grid.")
    filter: FilterMode = Field("both", description="Whether to use the stochastic feature filter.")
    preset: DannPreset = Field("default", description="TNFL's hyperparameters, or the paper's.")
    inner_folds: int = Field(
        5, ge=2, le=20, description="Folds that select alpha. The clock averages their models."
    )
    seed: Seed = 0
    overrides: Overrides = Field(default_factory=dict)

    @property
    def alphas(self) -> list[float]:
        """The alphas of the grid, in ascending order."""
        return sorted(set(self.alpha or ALPHAS[self.preset]))

    @property
    def filter_choices(self) -> list[bool]:
        """The values of `Candidate.has_filter` in the grid."""
        return {"both": [False, True], "with": [True], "without": [False]}[self.filter]

    def build_hyperparameters(self) -> DannHyperparameters:
        """Return the preset's hyperparameters with `overrides` applied."""
        values: dict[str, Any] = {
            name: int(value) if NUMERIC_HYPERPARAMETERS[name] is int else value
            for name, value in self.overrides.items()
        }
        if self.preset == "paper" and (latent := values.get("latent")):
            # Table 2 of the paper defines the regressor's widths by the latent's.
            values["regressor"] = max(latent // 2, 1), max(latent // 4, 1)
        try:
            return replace(PAPER if self.preset == "paper" else DEFAULT, **values)
        except ValueError as error:
            raise TnflError(f"Invalid setting: {error}.") from None

    @model_validator(mode="after")
    def _validate_overrides(self) -> Self:
        active_names = [
            name
            for name in NUMERIC_HYPERPARAMETERS
            if self.filter != "without" or not name.startswith("filter_")
        ]
        if unused := sorted(set(self.overrides) - set(active_names)):
            raise TnflError(
                f"This DANN does not use {format_names(unused)}. It uses {', '.join(active_names)}."
            )
        for name, value in self.overrides.items():
            if NUMERIC_HYPERPARAMETERS[name] is int and value % 1:
                raise TnflError(f"{name} must be an integer, not {value:g}.")
        self.build_hyperparameters()
        return self


class DannArguments(DataArguments, HardwareArguments, total=False):
    """Keyword arguments that correspond to `DannConfig`, `DataConfig` and `HardwareConfig`."""

    attributes: Sequence[str] | None
    alpha: float | Sequence[float] | str | None
    filter: FilterMode | None
    preset: DannPreset | None
    inner_folds: int | None
    seed: int | None
    overrides: Mapping[str, float] | Sequence[str] | None


class BaselineConfig(BaseConfig):
    """The classical models that are trained beside the DANN."""

    rivals: Annotated[tuple[BaselineName, ...], build_choices_validator(BaselineName)] | None = (
        Field(None, description="Baseline models. Default: all that are installed.")
    )

    def resolve_names(self) -> list[BaselineName]:
        """Return the requested baselines, or by default all, with LightGBM if it is installed."""
        has_lightgbm = find_spec("lightgbm") is not None
        if self.rivals is None:
            return [name for name in get_args(BaselineName) if has_lightgbm or name != "lightgbm"]
        if "lightgbm" in self.rivals and not has_lightgbm:
            raise TnflError("LightGBM is not installed. It comes with the extra tnfl[lightgbm].")
        return list(self.rivals)


class HoldoutConfig(BaseConfig):
    """The studies that `tnfl dann evaluate` holds out."""

    held_out: NameList = Field((), description="Studies to hold out. Default: each in turn.")
    together: bool = Field(False, description="Hold them out all at once, as one test set.")


class InterventionConfig(BaseConfig):
    """The groups that `tnfl dann intervene` compares, within each age and stratum."""

    model_config = BaseConfig.model_config | {"coerce_numbers_to_str": True}

    study: str = Field(min_length=1, description="Study of the intervention, held out of training.")
    group: str = Field("treatment", description="Column that names the groups.")
    control: str = Field(min_length=1, description="Value of that column for the control group.")
    strata: NameList = Field((), description="Columns to stratify by, besides tissue, sex and age.")
