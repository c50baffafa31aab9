"""The false-positive rate of the interaction test."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.planted_effects import simulate_planted_cohort
from tnfl_flower.analysis.explanation.null import AdditiveNull


@pytest.mark.parametrize("has_nonlinear_link", [False, True])
def test_false_positive_rate_is_nominal_with_repeated_samples(has_nonlinear_link):
    rates, discovery_count = [], 0
    for seed in range(12):
        table = simulate_planted_cohort(has_interactions=False, seed=seed, subject_count=600)
        table = table.loc[table.index.repeat(2)]
        age = np.exp(table["age"] / 25) if has_nonlinear_link else table["age"]
        x = torch.tensor(table.filter(like="f").to_numpy(np.float32))
        null = AdditiveNull(x, x[:, 0], pd.DataFrame({"age": age, "subject_id": table.index}))
        p = null.test_stepwise(torch.combinations(torch.arange(30)))["p"]
        rates.append((p < 0.05).mean())
        discovery_count += (p < 0.05 / len(p)).any()
    assert 0.02 < np.mean(rates) < 0.07 and discovery_count <= 1
