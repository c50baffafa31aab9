"""Hyperparameters of the models and of their training, and the presets."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from tnfl_strategies.protocol.base_config import BaseConfig
from tnfl_strategies.protocol.errors import TnflError

Preset = Literal["default", "paper-ukb", "paper-geo"]
BackboneKind = Literal["agemoe", "linear", "xgboost", "mlp", "transformer"]
BACKBONE_HYPERPARAMETERS: dict[BackboneKind, tuple[str, ...]] = {
    "agemoe": ("width", "feedforward", "expert", "dropout"),
    "linear": ("linear_",),
    "xgboost": ("xgboost_",),
    "mlp": ("width", "dropout", "mlp_"),
    "transformer": ("width", "feedforward", "dropout", "transformer_"),
}
"""The name prefixes of the hyperparameters that each backbone uses."""


class LayerSizes(BaseConfig):
    """The hyperparameters that are needed to rebuild a stored model."""

    width: PositiveInt = 64
    heads: PositiveInt = 1
    feedforward: PositiveInt = 128
    experts: int = Field(6, ge=2)
    expert_width: PositiveInt = 256
    dropout: float = Field(0.1, ge=0, lt=1)
    mlp_width: PositiveInt = 256
    transformer_tokens: PositiveInt = 4
    transformer_heads: PositiveInt = 4

    @model_validator(mode="after")
    def _validate_head_counts(self) -> Self:
        for heads in (self.heads, self.transformer_heads):
            if self.width % heads:
                raise TnflError(
                    f"width={self.width} is not divisible by the number of heads, {heads}."
                )
        return self


class ModelConfig(LayerSizes):
    """The architecture of a stored model.

    `skip` adds the linear path to AgeMoE. `members` and `layers` (the widths after the input)
    describe a DANN ensemble.
    """

    backbone: BackboneKind | Literal["dann"]
    skip: bool
    members: int = 0
    layers: tuple[PositiveInt, ...] = ()


class Hyperparameters(LayerSizes):
    """The values of a preset. The defaults are those of the paper for UK Biobank."""

    batch: PositiveInt = 512
    learning_rate: PositiveFloat = 1e-4
    epochs: PositiveInt = 40
    patience: PositiveInt = 5
    routing_neighbours: PositiveInt = 5
    routing_tau: PositiveFloat = 2.0
    routing_lambda: NonNegativeFloat = 0.01
    linear_l1: NonNegativeFloat = 0.002
    xgboost_depth: PositiveInt = 4
    xgboost_learning_rate: PositiveFloat = 0.05
    xgboost_columns: float = Field(0.2, gt=0, le=1)
    replay_first: NonNegativeFloat = 0.3
    replay_last: NonNegativeFloat = 0.5
    replay_tolerance: PositiveFloat = 1.0
    cvae_latent: PositiveInt = 32
    cvae_outer: PositiveInt = 256
    cvae_inner: PositiveInt = 128
    cvae_condition: int = Field(16, ge=2)
    cvae_beta: NonNegativeFloat = 1.0
    cvae_batch: PositiveInt = 256
    cvae_learning_rate: PositiveFloat = 5e-4
    cvae_epochs: PositiveInt = 30
    fedavg_rounds: PositiveInt = 200
    fedavg_patience: PositiveInt = 30
    fedavg_epochs: PositiveInt = 1
    fedavg_batch: PositiveInt = 64
    fedavg_learning_rate: PositiveFloat = 3e-4


PRESETS: dict[Preset, Hyperparameters] = {
    "default": Hyperparameters(
        experts=10, expert_width=16, dropout=0, batch=128, learning_rate=3e-3
    ),
    "paper-ukb": Hyperparameters(),
    "paper-geo": Hyperparameters(
        width=256,
        heads=4,
        feedforward=512,
        experts=12,
        expert_width=512,
        epochs=80,
        patience=20,
        replay_first=0.2,
        cvae_latent=128,
        cvae_outer=512,
        cvae_inner=256,
        cvae_condition=64,
        cvae_batch=512,
        cvae_learning_rate=3e-4,
        cvae_epochs=40,
    ),
}
