"""Training time and error on a GPU and on all CPU cores of its machine, on simulated data.

Usage: python -m benchmarks.gpu [NAME ...]. Each measurement is a new process, so that it includes
the initialization of CUDA. Imports and the simulation are not timed.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

import tnfl_flower
from benchmarks.common import print_table

SMALL, MEDIUM, WIDE, LARGE = (
    (3, 600, 100),
    (8, 3_000, 2_000),
    (8, 1_000, 17_000),
    (18, 46_988, 2_920),
)
"""Centers, subjects and features."""
SHORT_PAPER = {"preset": "paper", "overrides": {"epochs": 2, "burn_in": 1}, "inner_folds": 2}
"""The preset's 500 epochs would take hours on the CPU."""
WORKLOADS = {
    "train-small": ("train", SMALL, {}),
    "train-large": ("train", LARGE, {}),
    "paper-ukb-small": ("train", SMALL, {"preset": "paper-ukb"}),
    "paper-ukb-large": ("train", LARGE, {"preset": "paper-ukb"}),
    "dann-small": ("dann_train", SMALL, {}),
    "dann-medium": ("dann_train", MEDIUM, {}),
    "dann-wide": ("dann_train", WIDE, {}),
    "dann-large": ("dann_train", LARGE, {}),
    "dann-paper-small": ("dann_train", SMALL, SHORT_PAPER),
    "dann-paper-wide": ("dann_train", WIDE, SHORT_PAPER),
}


def measure_workload(name: str, device: str) -> tuple[float, float]:
    """Return the seconds and the test MAE of the workload `name`."""
    function_name, size, options = WORKLOADS[name]
    function, table = getattr(tnfl_flower, function_name), tnfl_flower.simulate(*size)
    start = time.perf_counter()
    result = function(table, device=device, **options)
    return time.perf_counter() - start, result.mae if function_name == "train" else result.metrics[
        "mae"
    ]


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        row = {"Workload": name}
        for device in ("cuda", "cpu"):
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                seconds, mae = executor.submit(measure_workload, name, device).result()
            row |= {f"Seconds, {device}": seconds, f"MAE, {device}": mae}
        print_table(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} threads", [row])
