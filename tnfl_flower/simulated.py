"""Simulated centers for the demo, for `flwr run .` and for tests."""

import numpy as np
import pandas as pd


def simulate(
    centers: int = 6, people: int = 2400, features: int = 120, seed: int = 0
) -> pd.DataFrame:
    """Simulate centers that differ in size, age distribution and batch effect.

    Parameters
    ----------
    centers : int, default 6
        Number of centers.
    people : int, default 2400
        Total number of subjects, with one row each.
    features : int, default 120
        Number of features. Every second one depends on a latent biological age.
    seed : int, default 0
        Seed of the random generator.

    Returns
    -------
    DataFrame
        The columns `sample_id`, `center`, `age` and `sex`, followed by the features.
    """
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(1, 3, centers)
    center = np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(people) + 0.5) / people)
    mean_age = rng.permutation(np.linspace(30, 72, centers))
    age = np.clip(rng.normal(mean_age[center], 9), 5, 100)
    is_male = rng.random(people) < 0.5
    biological_age = (age + rng.normal(0, 2, people) - 50) / 18
    trends = np.stack(
        [
            biological_age,
            np.maximum(biological_age, 0) ** 2,
            np.tanh(2 * biological_age),
            is_male - 0.5,
        ],
        1,
    )
    effects = rng.normal(0, [[0.5], [0.12], [0.15], [0.4]], (4, features))
    values = trends @ (effects * (np.arange(features) % 2 == 0))
    values += rng.normal(size=(people, 8)) @ rng.normal(0, 0.3, (8, features))
    values += rng.normal(0, 0.1, (centers, features))[center] + rng.normal(0, 0.7, values.shape)
    metadata = pd.DataFrame(
        {
            "sample_id": [f"sim{row:06d}" for row in range(people)],
            "center": [f"site-{index + 1}" for index in center],
            "age": age.round(1),
            "sex": np.where(is_male, "male", "female"),
        }
    )
    names = [f"protein_{index:04d}" for index in range(features)]
    return metadata.join(pd.DataFrame(values.astype(np.float32), columns=names))
