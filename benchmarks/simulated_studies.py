"""Simulated studies whose batch effect follows their mean age, except in the last one."""

import numpy as np
import pandas as pd

PLANTED_GENES = [f"gene_{index:03d}" for index in range(12)]


def simulate_confounded_studies(
    seed: int = 0, study_size: int = 80, gene_count: int = 120
) -> pd.DataFrame:
    """Return six studies. `PLANTED_GENES` depend on age, and the other genes on the batch."""
    rng, planted_count = np.random.default_rng(seed), len(PLANTED_GENES)
    mean_ages, batches = np.array([34, 42, 50, 58, 66, 40]), np.array([-2, -1, 0, 1, 2, 2.0])
    study = np.repeat(np.arange(len(mean_ages)), study_size)
    age = mean_ages[study] + rng.uniform(-18, 18, len(study))
    values = rng.normal(size=(len(study), gene_count))
    values[:, :planted_count] += np.outer((age - 50) / 15, rng.choice([-0.5, 0.5], planted_count))
    shifts = np.outer(batches, rng.normal(0, 0.3, gene_count - planted_count))
    values[:, planted_count:] += (shifts + rng.normal(0, 0.1, shifts.shape))[study]
    metadata = pd.DataFrame({"center": [f"study-{index + 1}" for index in study], "age": age})
    return metadata.join(pd.DataFrame(values, columns=[f"gene_{i:03d}" for i in range(gene_count)]))
