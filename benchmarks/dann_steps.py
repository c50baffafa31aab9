"""DANN training steps per second on 17,000 simulated genes: on a GPU, or else on one thread."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from benchmarks.common import print_table
from benchmarks.plain_dann import PlainDann
from tnfl_clients.matmul import cast_for_training
from tnfl_dann.hyperparameters import DEFAULT, PAPER, DannHyperparameters
from tnfl_dann.model import DannDataset
from tnfl_dann.trainer import Trainer

ROW_COUNT, GENE_COUNT, CLASS_COUNTS = 200, 17_000, (2, 8, 4, 6)


def measure_seconds(function: Callable[[], object], device: str) -> float:
    """Return the shortest of three calls, after one warm-up call."""
    durations = []
    for _ in range(4):
        start = time.perf_counter()
        function()
        getattr(torch, device).synchronize()
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


def compare_step_rates(device: str) -> None:
    """Print model steps per second. TNFL's include each epoch's validation."""
    steps = 50 if device == "cuda" else 10
    x = torch.randn(ROW_COUNT, GENE_COUNT, device=device)
    age, indices = 30 * torch.rand(ROW_COUNT, device=device), torch.arange(ROW_COUNT, device=device)
    labels = torch.stack([indices % count for count in CLASS_COUNTS], 1)
    one_hot = torch.cat([*map(torch.nn.functional.one_hot, labels.T)], 1).float()

    def measure_rate(config: DannHyperparameters, fold_count: int, alphas: list[float]) -> float:
        masks = indices % 5 != indices[:fold_count, None]
        dataset = DannDataset(cast_for_training(x), age, one_hot, CLASS_COUNTS, masks)
        trainer = Trainer(dataset, alphas, True, replace(config, steps=steps), seed=0)
        return steps * fold_count * len(alphas) / measure_seconds(trainer.train_epoch, device)

    plain, fold_count = (
        PlainDann(GENE_COUNT, CLASS_COUNTS, alpha=1).to(device),
        5 if device == "cuda" else 1,
    )
    plain_rate = steps / measure_seconds(
        lambda: [plain.step(x, age, labels) for _ in range(steps)], device
    )
    rates = {
        "Plain transcription": plain_rate,
        "Paper preset, one model": measure_rate(PAPER, 1, [1]),
        f"Paper preset, {fold_count} x 3 models": measure_rate(PAPER, fold_count, [0, 1, 5]),
        "Default preset, 5 x 3 models": measure_rate(DEFAULT, 5, [0, 0.3, 1]),
    }
    rows = [
        {"Run": name, "Model steps per second": rate, "Speedup": rate / plain_rate}
        for name, rate in rates.items()
    ]
    print_table(torch.cuda.get_device_name() if device == "cuda" else "One thread", rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    compare_step_rates("cuda" if torch.cuda.is_available() else "cpu")
