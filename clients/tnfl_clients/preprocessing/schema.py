"""The inputs and the target of a clock."""

import numpy as np
from pydantic import BaseModel

from tnfl_clients.data.value_types import ValueType


class Schema(BaseModel):
    """Stored in every clock, so a new field needs a default.

    `sexes` and `tissues` are model inputs if they have two or more values.
    `candidate_feature_count` counts the features of all sites before selection.
    `clip_threshold` bounds the standardized inputs, in standard deviations.
    """

    features: list[str]
    candidate_feature_count: int
    value_type: ValueType
    sexes: list[str]
    tissues: list[str]
    target: str
    unit: str
    subject_count: int
    target_range: tuple[float, float]
    target_mean: float
    target_sd: float
    target_knots: list[float]
    clip_threshold: float | None

    @property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each categorical input, by metadata column."""
        columns = {"sex": self.sexes, "tissue": self.tissues}
        return {column: levels for column, levels in columns.items() if len(levels) > 1}

    @property
    def level_counts(self) -> list[int]:
        return [len(levels) for levels in self.levels.values()]

    @property
    def input_count(self) -> int:
        return len(self.features) + sum(self.level_counts)

    def clip_to_valid_range(self, predicted: np.ndarray) -> np.ndarray:
        """Clip at 0 if the target is age and the training range is non-negative."""
        is_non_negative = self.target.casefold() == "age" and self.target_range[0] >= 0
        return np.maximum(predicted, 0) if is_non_negative else predicted

    def interpolate_knots(self, count: int) -> np.ndarray:
        """Return `count` ascending target values, denser where there are more subjects."""
        positions = np.linspace(0, 1, len(self.target_knots))
        return np.interp(np.linspace(0, 1, count), positions, self.target_knots)
