"""Hyperparameters and presets of the DANN. Imports are light, since `tnfl --help` loads it."""

from dataclasses import dataclass, fields, replace
from typing import Literal

BaselineName = Literal[
    "mean", "linear", "ridge", "elastic-net", "bayesian-ridge", "xgboost", "lightgbm"
]
ZERO_ALLOWED = ("components", "opening", "dropout", "noise", "l2", "burn_in", "filter_penalty")
FRACTIONS = ("dropout", "filter_share", "filter_threshold")


@dataclass(frozen=True)
class DannHyperparameters:
    """Architecture and training schedule. The defaults are the paper's.

    Each int or float field is an option of `--set`, and docs/dann.md describes it. Of the others,
    `hidden` and `regressor` hold the layer widths of the encoder and the regressor.
    `anneal_rates` lowers the learning rates linearly to 0. `standardize_loss` measures the task
    loss in standard deviations of the target. With `share_moments`, the encoder's adversarial
    updates and the task updates use one Adam state.
    """

    hidden: tuple[int, ...] = (256, 256, 106, 64)
    latent: int = 60
    regressor: tuple[int, int] = (30, 15)
    components: int = 0
    opening: float = 0.0
    dropout: float = 0.2
    noise: float = 0.05
    l2: float = 1e-3
    trunk_width: int = 256
    trunk_depth: int = 2
    head_width: int = 128
    batch: int = 64
    steps: int = 50
    epochs: int = 500
    burn_in: int = 50
    patience: int = 50
    adversary_updates: int = 5
    encoder_updates: int = 2
    adversary_rate: float = 3e-4
    encoder_rate: float = 2e-4
    task_rate: float = 1e-3
    filter_pace: float = 1.0
    filter_penalty: float = 1e-2
    filter_budget: int = 3000
    filter_share: float = 1.0
    filter_threshold: float = 0.5
    anneal_rates: bool = False
    standardize_loss: bool = False
    share_moments: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) not in (int, float):
                continue
            if value < 0 or (value == 0 and name not in ZERO_ALLOWED):
                raise ValueError(f"{name} cannot be {value:g}")
            if name in FRACTIONS and (value > 1 or (value == 1 and name == "dropout")):
                raise ValueError(f"{name} is a fraction, and cannot be {value:g}")
        if self.batch < 2:
            raise ValueError(f"batch must be at least 2, not {self.batch}")


PAPER = DannHyperparameters()
NUMERIC_HYPERPARAMETERS = {
    field.name: field.type for field in fields(DannHyperparameters) if field.type in (int, float)
}
DEFAULT = replace(
    PAPER,
    hidden=(32, 32),
    latent=2,
    regressor=(16, 8),
    components=512,
    opening=2,
    dropout=0,
    trunk_width=32,
    trunk_depth=1,
    head_width=16,
    steps=25,
    epochs=12,
    burn_in=10,
    adversary_rate=1e-2,
    encoder_rate=2e-3,
    task_rate=1e-2,
    filter_pace=4,
    filter_penalty=1e-4,
    filter_share=0.25,
    anneal_rates=True,
    standardize_loss=True,
    share_moments=True,
)
