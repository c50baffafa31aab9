"""Simulated cohorts whose age is a known function of correlated features."""

import numpy as np
import pandas as pd

MAIN_EFFECTS, PAIR, TRIPLE = ("f00", "f03", "f06", "f09"), ("f12", "f15"), ("f18", "f21", "f24")


def simulate_planted_cohort(has_interactions, seed=0, subject_count=6000, feature_count=30):
    """Adjacent features have correlation 0.5. A third are skewed, and one effect is quadratic."""
    rng = np.random.default_rng(seed)
    factors = np.repeat(rng.normal(size=(subject_count, feature_count // 3)), 3, 1)
    values = (factors + rng.normal(size=(subject_count, feature_count))) / 2**0.5
    values[:, 1::3] = np.expm1(0.4 * values[:, 1::3]) / 0.4
    x = pd.DataFrame(values, columns=[f"f{i:02d}" for i in range(feature_count)])
    age = 60 + x[list(MAIN_EFFECTS)] @ [4, -4, 3, 3] + x["f00"] ** 2
    age += x[[*PAIR, *TRIPLE]].sum(axis=1)
    age += has_interactions * 3 * (x[list(PAIR)].prod(axis=1) + x[list(TRIPLE)].prod(axis=1))
    age = (age + rng.normal(0, 2, subject_count)).clip(1, 120)
    split = np.resize(["train"] * 7 + ["validation", "test", "test"], subject_count)
    return x.assign(age=age, center=np.resize(["a", "b", "c"], subject_count), split=split)
