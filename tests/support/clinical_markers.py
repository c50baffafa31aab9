"""Simulated clinical markers, each in its own unit."""

import numpy as np
import pandas as pd

MARKERS = {"hba1c": (5.5, 0.12), "urea": (13, 0.35), "creatinine": (0.9, 0.25)} | {
    f"marker_{index}": (3.0 ** (index - 2), 0.2) for index in range(9)
}
"""Each marker's median, and the standard deviation of its logarithm."""


def simulate_markers(row_count, seed, centers=("A", "B")):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, row_count)
    trend = 0.45 * (age - 50) / 17.3
    values = {
        name: median * np.exp(sd * (trend + 0.89 * rng.normal(size=row_count)))
        for name, (median, sd) in MARKERS.items()
    }
    ids = [f"S{index}" for index in range(row_count)]
    labels = {"sample_id": ids, "center": np.resize(centers, row_count), "age": age}
    return pd.DataFrame(labels | values)
