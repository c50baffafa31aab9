"""Whole arrays, and centers with different panels."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import format_ratio, list_errors, measure_split
from benchmarks.common import (
    METHYLATION,
    TNFL_EXECUTABLE,
    Timing,
    get_simulated_table,
    load_or_measure,
    print_table,
    time_process,
)

PLAIN_READ = """import sys, pyarrow.parquet as pq
pq.ParquetFile(sys.argv[1], thrift_string_size_limit=2**30).read().to_pandas()"""
ARRAY_FEATURE_COUNT = 485_514


def build_row(name: str, run: Timing, reference: Timing) -> dict:
    return {
        "Run": name,
        "Seconds": f"{run.seconds:.2f}",
        "Times the first": f"{run.seconds / reference.seconds:.2f}",
        "Peak GB": f"{run.peak_gb:.2f}",
    }


def measure_whole_arrays() -> None:
    table, half = (
        get_simulated_table(1, 2000, ARRAY_FEATURE_COUNT, 18),
        get_simulated_table(1, 1000, ARRAY_FEATURE_COUNT, 9),
    )
    with tempfile.TemporaryDirectory() as out:
        train = partial(
            time_process, TNFL_EXECUTABLE, "train", "--out", out, "--threads", 1, "--overwrite"
        )
        runs = {
            "A plain read with pyarrow": time_process(sys.executable, "-c", PLAIN_READ, table),
            "`tnfl train`, half the samples and centers": train(half),
            "`tnfl train`": train(table),
            "`tnfl predict`": time_process(
                TNFL_EXECUTABLE, "predict", out, table, "--out", Path(out, "ages.csv")
            ),
        }
    first = next(iter(runs.values()))
    print_table("Whole arrays", [build_row(name, run, first) for name, run in runs.items()])


def measure_panels() -> None:
    rows = []
    for name in (METHYLATION, "prot_olink_zoodsma"):
        runs = [
            load_or_measure(
                f"{name}.{seed}.ours-union", partial(measure_split, name, seed, use_union=True)
            )
            for seed in range(10)
        ]
        union = np.array([run["mae"] for run in runs])
        rows.append(
            {
                "Table": name,
                "All": union.mean(),
                "Common": format_ratio(union, list_errors(name, "tnfl")),
            }
        )
    print_table("Error on all features, and on the common ones", rows)


if __name__ == "__main__":
    benchmarks = {"arrays": measure_whole_arrays, "panels": measure_panels}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
