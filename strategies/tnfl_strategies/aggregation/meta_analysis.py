"""Inverse-variance meta-analysis of the centers' estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt
from scipy import special


class Estimate(BaseModel):
    """A regression coefficient. The field names are the keys in `association.json`.

    Without `degrees_of_freedom`, the interval and the p value use the normal distribution.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    people: PositiveInt
    events: int | None
    coefficient: float
    standard_error: PositiveFloat
    degrees_of_freedom: PositiveInt | None = None
    acceleration_sd: PositiveFloat | None = None
    concordance: float | None = None
    baseline_concordance: float | None = None
    proportional_hazards_p: float | None = None

    @property
    def margin(self) -> float:
        """The half-width of the 95% confidence interval."""
        return float(
            special.stdtrit(self.degrees_of_freedom or np.inf, 0.975) * self.standard_error
        )

    @property
    def p(self) -> float:
        """The two-sided p value."""
        statistic = abs(self.coefficient) / self.standard_error
        return float(2 * special.stdtr(self.degrees_of_freedom or np.inf, -statistic))


@dataclass(frozen=True)
class MetaAnalysisResult:
    """`fixed` assumes one coefficient at all centers; `random` lets it vary by `tau_squared`."""

    fixed: Estimate
    random: Estimate
    q: float
    tau_squared: float
    i_squared: float


def pool_estimates(estimates: Sequence[Estimate]) -> MetaAnalysisResult:
    """Return the fixed-effect and the random-effects estimate. One estimate is its own result.

    `tau_squared` is DerSimonian and Laird's. The random-effects interval is Hartung and Knapp's,
    or the normal interval if that is wider: when the centers agree by chance, the Hartung-Knapp
    variance approaches zero.
    """
    if (center_count := len(estimates)) == 1:
        return MetaAnalysisResult(estimates[0], estimates[0], 0.0, 0.0, 0.0)
    coefficients = np.array([estimate.coefficient for estimate in estimates])
    variances = np.array([estimate.standard_error for estimate in estimates]) ** 2
    subject_counts = [estimate.people for estimate in estimates]
    sds = np.array([estimate.acceleration_sd for estimate in estimates], float)
    pooled_sd = np.average(sds**2, weights=subject_counts) ** 0.5

    def compute_mean(weights: np.ndarray) -> tuple[Estimate, float]:
        """Return the weighted mean and the weighted sum of squares around it."""
        mean = Estimate(
            people=sum(subject_counts),
            events=sum(estimate.events or 0 for estimate in estimates) or None,
            coefficient=np.average(coefficients, weights=weights),
            standard_error=weights.sum() ** -0.5,
            acceleration_sd=None if np.isnan(pooled_sd) else pooled_sd,
        )
        return mean, float(weights @ (coefficients - mean.coefficient) ** 2)

    weights = 1 / variances
    fixed, q = compute_mean(weights)
    excess = max(q - (center_count - 1), 0.0)
    tau_squared = float(excess / (weights.sum() - weights @ weights / weights.sum()))
    normal, residual_sum = compute_mean(1 / (variances + tau_squared))
    error = normal.standard_error * (residual_sum / (center_count - 1)) ** 0.5
    adjusted = normal.model_copy(
        update={"standard_error": error, "degrees_of_freedom": center_count - 1}
    )
    random = max(normal, adjusted, key=lambda estimate: estimate.margin)
    return MetaAnalysisResult(fixed, random, q, tau_squared, excess and excess / q)
