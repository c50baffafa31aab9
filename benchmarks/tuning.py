"""Validation error for the values that the paper leaves open, and for FedAvg's settings."""

import numpy as np
import pandas as pd

from benchmarks.common import METHYLATION, get_split_table, print_table
from tnfl_flower import train

SEEDS = range(100, 105)
"""Other splits than those that are reported."""
PAPER = {
    "routing_neighbours": (2, 15),
    "routing_tau": (0.5, 8),
    "routing_lambda": (0, 1, 10),
    "cvae_beta": (0.1, 10),
}
FEDAVG = {
    "fedavg_learning_rate": (1e-4, 1e-3),
    "fedavg_batch": (32, 128),
    "fedavg_epochs": (3,),
}


def compute_validation_errors(seeds: range, **options: object) -> np.ndarray:
    errors = []
    for seed in seeds:
        table = pd.read_parquet(get_split_table(METHYLATION, seed)).query("split != 'test'")
        validation = table.query("split == 'validation'")
        clock = train(table, seed=seed, threads=1, **options).clock
        errors.append(np.abs(clock.predict(validation) - validation["age"]).mean())
    return np.array(errors)


def vary_hyperparameters(
    title: str, grid: dict[str, tuple], seeds: range, **options: object
) -> None:
    """Change one value at a time."""
    preset = compute_validation_errors(seeds, **options)
    rows = []
    for name, values in grid.items():
        for value in values:
            change = compute_validation_errors(seeds, overrides={name: value}, **options) - preset
            error = change.std(ddof=1) / len(seeds) ** 0.5
            rows.append(
                {"Setting": name, "Value": f"{value:g}", "Change": change.mean(), "SE": error}
            )
    print_table(f"{title}: change from the preset's {preset.mean():.3f}", rows)


if __name__ == "__main__":
    vary_hyperparameters("paper-ukb", PAPER, SEEDS, preset="paper-ukb")
    vary_hyperparameters("FedAvg", FEDAVG, SEEDS[:2], method="fedavg")
