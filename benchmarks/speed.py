"""Whole-process time and memory on simulated cohorts, one thread each. Needs an idle machine."""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np

from benchmarks.common import (
    CACHE_DIRECTORY,
    METHYLATION,
    TNFL_EXECUTABLE,
    Timing,
    get_simulated_table,
    get_split_table,
    print_table,
    run_yardstick,
    time_process,
)
from benchmarks.flower_run import private_flower
from tnfl_strategies.routing import find_covering_walk

SEED = 1
FROM_PYTHON = "import sys, tnfl_flower; tnfl_flower.train(sys.argv[1], out=sys.argv[2], threads=1)"


def build_row(name: str, run: Timing, metrics: dict, reference: float) -> dict:
    audits = [hop["audit"]["auc"] for hop in metrics.get("hops", [])[:-1] if hop["audit"]]
    payload_sizes = [hop["envelope_bytes"] / 1e6 for hop in metrics.get("hops", [])[:-1]]
    return {
        "Run": name,
        "Seconds": f"{run.seconds:.1f}",
        "Times as fast": f"{reference / run.seconds:.2f}",
        "Peak GB": f"{run.peak_gb:.2f}" if run.peak_gb else "",
        "Error": metrics["mae"],
        "Mean AUC": np.mean(audits) if audits else "",
        "Highest AUC": max(audits, default=""),
        "Payload MB": f"{min(payload_sizes):.2f} to {max(payload_sizes):.2f}"
        if payload_sizes
        else "",
    }


def time_training(interface: str, table: Path, *options: object) -> tuple[Timing, dict]:
    with tempfile.TemporaryDirectory() as out:
        if interface == "cli":
            run = time_process(
                TNFL_EXECUTABLE, "train", table, "--out", out, "--threads", 1, *options
            )
        elif interface == "python":
            run = time_process(sys.executable, "-c", FROM_PYTHON, table, out)
        else:
            started = time.perf_counter()
            with private_flower() as flower:
                status = flower.run(18, data=table, out=out, threads=1)
                run = Timing(time.perf_counter() - started, 0, str(status))
        return run, json.loads(Path(out, "metrics.json").read_text())


def compare_with_paper() -> None:
    table = get_simulated_table(SEED)
    paper = run_yardstick("paper.py", table, "--threads", 1)
    ridge = run_yardstick("pooled.py", table, "ridge")
    runs = {
        "`paper.py`": (paper, json.loads(paper.output)),
        "`pooled.py ridge`": (ridge, {"mae": json.loads(ridge.output)["ridge"]}),
        "`tnfl train --preset paper-ukb`": time_training("cli", table, "--preset", "paper-ukb"),
        "`tnfl train`": time_training("cli", table),
        "Python": time_training("python", table),
        "`flwr run`, with start-up": time_training("flower", table),
    }
    print_table(
        "Against paper.py", [build_row(name, *run, paper.seconds) for name, run in runs.items()]
    )


def measure_scaling() -> None:
    """Ten times the rows is measured on fewer features, so that the table fits a laptop."""
    shapes = [(46_988, 2_920, 18), (46_988, 2_920, 180), (46_988, 1_000, 18), (469_880, 1_000, 18)]
    runs = {
        "{:,} x {:,}, {} centers".format(*s): time_training("cli", get_simulated_table(SEED, *s))
        for s in shapes
    }
    first = next(iter(runs.values()))[0].seconds
    print_table("Growth", [build_row(name, *run, first) for name, run in runs.items()])


def measure_sweeps() -> None:
    """On two cores. `paper.py` and the single worker are timed on a sample of the orders."""
    table = get_split_table(METHYLATION, 0)
    started = time.perf_counter()
    with ThreadPoolExecutor(2) as executor:
        list(
            executor.map(
                lambda i: run_yardstick("paper.py", table, "--seed", i, "--threads", 1), range(8)
            )
        )
    paper = (time.perf_counter() - started) / 8
    rows = [{"Run": "`paper.py`, two at a time", "Seconds an order": paper, "Peak GB": ""}]
    for orders, workers in ((50, 1), (500, 2)):
        out = CACHE_DIRECTORY / f"sweep-{orders}"
        options = ["--orders", orders, "--workers", workers, "--overwrite"]
        run = time_process(TNFL_EXECUTABLE, "sweep", table, "--out", out, *options)
        name = f"`tnfl sweep --orders {orders} --workers {workers}`"
        rows.append({"Run": name, "Seconds an order": run.seconds / orders, "Peak GB": run.peak_gb})
    print_table(
        "Sweeps", [row | {"Times as fast": paper / row["Seconds an order"]} for row in rows]
    )


def measure_routing() -> None:
    rows = []
    for density in (0.03, 0.05, 0.1):
        graph = nx.gnp_random_graph(100, density, seed=SEED, directed=True)
        nx.add_path(graph, np.random.default_rng(SEED).permutation(100))
        graph = nx.relabel_nodes(graph, str)
        started = time.perf_counter()
        walk = find_covering_walk(graph, list(graph))
        rows.append(
            {"Density": density, "Hops": len(walk), "Seconds": time.perf_counter() - started}
        )
    print_table("Routes through 100 centers, of which the shortest has 100 hops", rows)


if __name__ == "__main__":
    benchmarks = {
        "paper": compare_with_paper,
        "scaling": measure_scaling,
        "sweeps": measure_sweeps,
        "routing": measure_routing,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
