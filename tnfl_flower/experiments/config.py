"""Options of `compare` and `sweep`. Imports are light, since `tnfl --help` loads it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import Field, model_validator

from tnfl_clients.data.config import DataArguments
from tnfl_strategies.protocol.base_config import (
    BaseConfig,
    CliOption,
    Overrides,
    Seed,
    build_choices_validator,
)
from tnfl_strategies.protocol.configs import Device, MaxAuc, ScreenFraction, TrainingConfig
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.hyperparameters import BackboneKind

MethodName = Literal[
    "default",
    "paper",
    "no-replay",
    "fedavg",
    "local",
    "pooled",
    "dann",
    "paper-local",
    "default-no-replay",
]
Scenario = Literal["natural", "skewed", "age-bands", "perturbed"]
RouteKind = Literal["permutations", "trust", "random-graphs"]
PaperPreset = Literal["paper-ukb", "paper-geo"]

STANDARD_METHODS = get_args(MethodName)[:7]
METHOD_DESCRIPTIONS: dict[MethodName, str] = {
    "default": "TNFL with Gaussian (moment) replay, the default",
    "paper": "TNFL as in the paper, with its CVAE and replay filter",
    "no-replay": "The paper's preset without replay",
    "fedavg": "Flower's FedAvg",
    "local": "One model for each center, evaluated on that center's test rows",
    "pooled": "One model on all training rows",
    "dann": "The domain-adversarial model on all training rows, with center as its attribute",
    "paper-local": "One model for each center, with the paper's preset",
    "default-no-replay": "The default preset without replay",
}
_METHOD_SETTINGS: dict[MethodName, dict[str, str]] = {
    "default": {},
    "paper": {"preset": "paper"},
    "no-replay": {"preset": "paper", "replay": "none"},
    "fedavg": {"method": "fedavg"},
    "local": {"method": "local"},
    "pooled": {"method": "pooled"},
    "dann": {"method": "pooled"},
    "paper-local": {"method": "local", "preset": "paper"},
    "default-no-replay": {"replay": "none"},
}


class MethodSpec(NamedTuple):
    """One method with one backbone."""

    method: MethodName
    backbone: BackboneKind | Literal["dann"]

    @property
    def is_sequential(self) -> bool:
        """Whether the model is passed along a route."""
        return "method" not in _METHOD_SETTINGS[self.method]


Methods = Annotated[
    tuple[MethodName, ...],
    build_choices_validator(MethodName),
    Field(min_length=1, description="Methods to train."),
]
Backbones = Annotated[
    tuple[BackboneKind, ...],
    build_choices_validator(BackboneKind),
    Field(min_length=1, description="Model architectures."),
]
OrderCount = Annotated[
    int, Field(ge=1, le=100_000, description="Number of routes for each sequential method.")
]


class ExperimentConfig(BaseConfig):
    """The design of a sweep."""

    methods: Methods = ("default",)
    backbones: Backbones = ("agemoe",)
    scenarios: Annotated[tuple[Scenario, ...], build_choices_validator(Scenario)] = Field(
        ("natural",), min_length=1, description="Partitions of the subjects into centers."
    )
    orders: OrderCount = 24
    routes: Annotated[tuple[RouteKind, ...], build_choices_validator(RouteKind)] = Field(
        (), description="How to sample routes. Default: trust with --trust, else permutations."
    )
    paper: PaperPreset = Field("paper-ukb", description="Preset of the paper's methods.")
    seed: Seed = 0
    screen: ScreenFraction = 0.0
    max_auc: MaxAuc = Field(
        None, description="Limit on membership inference for the default method, also if pooled."
    )
    overrides: Overrides = Field(default_factory=dict)

    @property
    def method_specs(self) -> list[MethodSpec]:
        """All combinations. FedAvg cannot average trees, and the DANN has its own backbone."""
        specs = dict.fromkeys(
            MethodSpec(method, "dann" if method == "dann" else backbone)
            for backbone in self.backbones
            for method in self.methods
        )
        return [spec for spec in specs if spec != ("fedavg", "xgboost")] or list(specs)

    def build_training_config(self, spec: MethodSpec) -> TrainingConfig:
        """Return the configuration of `spec`, with only the overrides that it uses."""
        if spec.method == "dann":
            return TrainingConfig.from_values(method="pooled", seed=self.seed)
        values = self.model_dump(include={"seed", "screen"})
        values |= _METHOD_SETTINGS[spec.method]
        values["backbone"] = spec.backbone
        if "preset" in values:
            values["preset"] = self.paper
        unvalidated = TrainingConfig.model_construct(**values, overrides=self.overrides)
        if unvalidated.auc_limit < 1:
            values["max_auc"] = self.max_auc
        active = unvalidated.active_hyperparameters
        overrides = {name: value for name, value in self.overrides.items() if name in active}
        return TrainingConfig.from_values(**values, overrides=overrides)

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        configs = map(self.build_training_config, self.method_specs)
        if unused := set(self.overrides).difference(*(config.overrides for config in configs)):
            raise TnflError(
                f"None of these methods and backbones uses {format_names(sorted(unused))}."
            )
        has_paper_method = any("preset" in _METHOD_SETTINGS[method] for method in self.methods)
        if self.paper != "paper-ukb" and not has_paper_method:
            raise TnflError("--paper needs one of the methods paper, no-replay or paper-local.")
        return self


class ComparisonConfig(ExperimentConfig):
    """The design of a comparison."""

    methods: Methods = STANDARD_METHODS
    backbones: Backbones = ("agemoe", "linear")
    orders: OrderCount = 3
    new_site: Annotated[tuple[MethodName, ...], build_choices_validator(MethodName)] | None = Field(
        None, description="Methods to evaluate leave-one-site-out, or none. Default: the first."
    )

    @property
    def new_site_specs(self) -> list[MethodSpec]:
        """The combinations that are also evaluated leave-one-site-out."""
        global_methods = [method for method in self.methods if not method.endswith("local")]
        methods = global_methods[:1] if self.new_site is None else self.new_site
        if invalid := [method for method in methods if method not in global_methods]:
            raise TnflError(
                f"--new-site accepts {format_names(global_methods)} of --methods, "
                f"not {format_names(invalid)}."
            )
        return [spec for spec in self.method_specs if spec.method in methods]


class WorkerConfig(BaseConfig):
    """Where the trials run."""

    workers: int = Field(0, ge=0, description="Number of concurrent runs. 0: one for each core.")
    cluster: Annotated[str, CliOption(metavar="HOST:PORT")] = Field(
        "", description="Address of a running Ray cluster to join."
    )


class SweepArguments(DataArguments, total=False):
    """The options of `sweep`."""

    methods: Sequence[MethodName] | str | None
    backbones: Sequence[BackboneKind] | str | None
    scenarios: Sequence[Scenario] | str | None
    orders: int | None
    routes: Sequence[RouteKind] | str | None
    paper: PaperPreset | None
    seed: int | None
    screen: float | None
    max_auc: float | None
    overrides: Mapping[str, float] | Sequence[str] | None
    workers: int | None
    cluster: str | None
    device: Device | None


class CompareArguments(SweepArguments, total=False):
    """The options of `compare`."""

    new_site: Sequence[MethodName] | str | None
