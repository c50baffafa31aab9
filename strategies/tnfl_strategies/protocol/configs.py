"""Training and hardware configuration. `tnfl --help` imports it, so imports must stay light."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self, TypedDict

from pydantic import Field, model_validator

from tnfl_strategies.protocol.base_config import BaseConfig, Overrides, Seed
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.hyperparameters import (
    BACKBONE_HYPERPARAMETERS,
    PRESETS,
    BackboneKind,
    Hyperparameters,
    LayerSizes,
    ModelConfig,
    Preset,
)

Method = Literal["tnfl", "fedavg", "local", "pooled"]
ReplayKind = Literal["moments", "cvae", "none"]
Device = Literal["auto", "cpu", "cuda"]
DEFAULT_MAX_AUC = 0.7
MaxAuc = Annotated[
    float | None,
    Field(
        gt=0.5,
        le=1,
        description="Limit on the AUC of membership inference at each hand-off and at the release. "
        f"1: no limit. Default: {DEFAULT_MAX_AUC} for the default method, else 1.",
    ),
]
ScreenFraction = Annotated[
    float,
    Field(ge=0, lt=1, description="Fraction of features to drop, by correlation with the target."),
]


class TrainingConfig(BaseConfig):
    """How a clock is trained: the part of the plan that every center follows."""

    method: Method = Field("tnfl", description="TNFL, or a baseline.")
    preset: Preset = Field("default", description="The default method, or that of the paper.")
    backbone: BackboneKind = Field("agemoe", description="Model architecture.")
    replay: ReplayKind | None = Field(None, description="Replay generator. Default: the preset's.")
    seed: Seed = 0
    screen: ScreenFraction = 0.0
    max_auc: MaxAuc = None
    overrides: Overrides = Field(default_factory=dict)

    @property
    def replay_kind(self) -> ReplayKind:
        if self.method == "fedavg":
            return "none"
        return self.replay or ("moments" if self.preset == "default" else "cvae")

    @property
    def uses_cumulative_replay(self) -> bool:
        """Whether unfiltered replay represents all earlier subjects, as in the default method."""
        return self.preset == "default" and self.replay_kind == "moments"

    @property
    def uses_closed_form(self) -> bool:
        """Whether the linear path of AgeMoE is derived from the Gaussian replay."""
        return self.uses_cumulative_replay and self.backbone == "agemoe"

    @property
    def auc_limit(self) -> float:
        """`max_auc` or its default. A site's policy can lower it further."""
        is_default_method = self.uses_closed_form and self.method != "local"
        return self.max_auc or (DEFAULT_MAX_AUC if is_default_method else 1.0)

    @property
    def architecture(self) -> ModelConfig:
        sizes = self.hyperparameters.model_dump(include=set(LayerSizes.model_fields))
        return ModelConfig(backbone=self.backbone, skip=self.uses_closed_form, **sizes)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.from_values(**PRESETS[self.preset].model_dump() | self.overrides)

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        if self.replay and self.method != "tnfl":
            raise TnflError(f"Replay belongs to the method 'tnfl', not to {self.method!r}.")
        if self.method in ("fedavg", "local") and self.auc_limit < 1:
            raise TnflError(f"The method {self.method!r} cannot enforce max_auc={self.max_auc}.")
        if self.method == "fedavg" and self.backbone == "xgboost":
            raise TnflError("FedAvg averages weights, and the trees of 'xgboost' have none.")
        if unused := sorted(set(self.overrides) - set(self.active_hyperparameters)):
            raise TnflError(
                f"This method, preset and backbone do not use {format_names(unused)}. "
                f"They use {', '.join(self.active_hyperparameters)}."
            )
        _ = self.hyperparameters
        return self

    @property
    def active_hyperparameters(self) -> list[str]:
        """The names of the hyperparameters that affect this configuration."""
        prefixes = list(BACKBONE_HYPERPARAMETERS[self.backbone])
        schedule = ["batch", "learning_rate"] if "width" in prefixes else []
        if self.method == "fedavg":
            schedule = [f"fedavg_{name}" for name in (*schedule, "epochs", "rounds", "patience")]
        elif not self.uses_closed_form:
            schedule += ["epochs", "patience"]
        # With one token, the head count only affects attention dropout.
        dropout = self.overrides.get("dropout", PRESETS[self.preset].dropout)
        if self.backbone == "agemoe" and dropout:
            prefixes.append("heads")
        if self.backbone == "agemoe" and not self.uses_closed_form:
            prefixes.append("routing_")
        if self.method == "tnfl" and self.replay_kind != "none" and not self.uses_cumulative_replay:
            prefixes += ["replay_", "cvae_"] if self.replay_kind == "cvae" else ["replay_"]
        return [
            name for name in Hyperparameters.model_fields if name.startswith((*prefixes, *schedule))
        ]


class HardwareConfig(BaseConfig):
    threads: int = Field(0, ge=0, description="Number of CPU threads. 0: one for each core.")
    device: Device = Field(
        "auto",
        description="Compute device. auto selects the CPU.",
    )


class TrainingArguments(TypedDict, total=False):
    """Keyword arguments that correspond to the fields of `TrainingConfig`."""

    method: Method | None
    preset: Preset | None
    backbone: BackboneKind | None
    replay: ReplayKind | None
    seed: int | None
    screen: float | None
    max_auc: float | None
    overrides: Mapping[str, float] | Sequence[str] | None


class HardwareArguments(TypedDict, total=False):
    """Keyword arguments that correspond to the fields of `HardwareConfig`."""

    threads: int | None
    device: Device | None
