"""The distribution of the target along the route, in any unit, without individual values."""

import math
from dataclasses import dataclass, field

import numpy as np

from tnfl_clients.privacy.grouping import compute_subject_weights, group_by_target
from tnfl_clients.privacy.policy import DisclosurePolicy

BIN_EDGES = np.sinh(np.linspace(-12, 12, 601))
"""Bins are narrow near zero and 4% wide far from it, which suits both days and years."""


@dataclass(frozen=True)
class TargetHistogram:
    """The rows of `sums` are the subject count, the sum and the sum of squares of each bin."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros((3, len(BIN_EDGES) + 1)))

    def accumulate(
        self, target: np.ndarray, subject_index: np.ndarray, policy: DisclosurePolicy
    ) -> TargetHistogram:
        """Return the histogram with one site added. Each group of subjects goes into one bin."""
        sums = self.sums.copy()
        powers = compute_subject_weights(subject_index) * target ** np.arange(3)[:, None]
        for rows in group_by_target(target, subject_index, 100, policy):
            group_sums = powers[:, rows].sum(1)
            sums[:, np.searchsorted(BIN_EDGES, group_sums[1] / group_sums[0])] += group_sums
        return TargetHistogram(sums)

    @property
    def subject_count(self) -> int:
        return round(self.sums[0].sum())

    @property
    def mean_and_sd(self) -> tuple[float, float]:
        _, mean, mean_square = self.sums.sum(1) / self.subject_count
        return float(mean), math.sqrt(max(mean_square - mean**2, 0))

    @property
    def range(self) -> tuple[float, float]:
        """The estimated range, rounded outward to about a twentieth of its length."""
        _, mean, sd = self._summarize_bins()
        low, high = (mean - 3**0.5 * sd).min(), (mean + 3**0.5 * sd).max()
        low = max(low, 0) if mean.min() >= 0 else low
        min_step = max(high - low, abs(high) / 10, 1e-6) / 20
        decade = 10 ** math.floor(math.log10(min_step))
        step = decade * min(k for k in (1, 2, 5, 10) if k * decade >= min_step)
        first = math.floor(low / step + 1e-6)
        return first * step, max(math.ceil(high / step - 1e-6), first + 1) * step

    def estimate_density(self, grid: np.ndarray) -> np.ndarray:
        """Return smoothed, strictly positive probabilities on the evenly spaced `grid`."""
        counts, mean, sd = self._summarize_bins()
        sd = np.hypot(sd, (grid[-1] - grid[0]) / 50)
        kernels = np.exp(-0.5 * ((grid - mean[:, None]) / sd[:, None]) ** 2)
        smoothed = counts @ (kernels / kernels.sum(1, keepdims=True)) + 10 / len(grid)
        return smoothed / smoothed.sum()

    def _summarize_bins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the subject count, mean and standard deviation of each non-empty bin."""
        counts, totals, squares = self.sums[:, self.sums[0] > 0]
        mean = totals / counts
        return counts, mean, np.sqrt(np.maximum(squares / counts - mean**2, 0))
