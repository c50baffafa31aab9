"""The yardstick, its tables, and whole-process timing."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PROJECT_DIRECTORY = Path(__file__).parents[1]
SHARED_DIRECTORY = PROJECT_DIRECTORY.parent / "shared"
CACHE_DIRECTORY = PROJECT_DIRECTORY / "benchmarks" / "work"
"""Splits and finished measurements. Delete a file there to measure it again."""
METHYLATION = "dnam_blood_gse207605"
TNFL_EXECUTABLE = str(Path(sys.executable).with_name("tnfl"))
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float
    output: str


def time_process(*command: object) -> Timing:
    """Run a whole process on one thread."""
    started = time.perf_counter()
    with subprocess.Popen(
        [*map(str, command)],
        env=os.environ | ONE_THREAD,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"Failed: {' '.join(map(str, command))}")
    return Timing(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


def run_yardstick(script: str, *arguments: object) -> Timing:
    return time_process(sys.executable, "-B", SHARED_DIRECTORY / "yardstick" / script, *arguments)


def get_split_table(table: str, seed: int) -> Path:
    source = SHARED_DIRECTORY / "data" / "human" / table / "data.parquet"
    return _create_table(f"{table}.{seed}", "split", source, options=["--seed", seed])


def get_simulated_table(
    seed: int, samples: int = 46_988, features: int = 2_920, centers: int = 18
) -> Path:
    options = ["--seed", seed, "--samples", samples, "--features", features, "--centers", centers]
    return _create_table(
        f"simulated-{samples}-{features}-{centers}.{seed}", "simulate", options=options
    )


def load_or_measure(name: str, measure: Callable[[], Any]) -> Any:
    path = CACHE_DIRECTORY / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def get_paper_route(table: pd.DataFrame, seed: int) -> list[str]:
    """The order that paper.py takes with this seed."""
    return np.random.default_rng(seed).permutation(np.unique(table["center"])).tolist()


def print_table(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
    for row in rows:
        cells = (f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)


def _create_table(name: str, *action: object, options: list[object]) -> Path:
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    path = CACHE_DIRECTORY / f"{name}.parquet"
    if not path.exists():
        run_yardstick("cohort.py", *action, path, *options)
    return path
