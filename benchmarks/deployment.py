"""What a hop costs in a deployment, beside Flower's stock SuperNodes."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import (
    METHYLATION,
    SHARED_DIRECTORY,
    TNFL_EXECUTABLE,
    print_table,
    time_process,
)
from benchmarks.flower_run import private_flower


def read_hop_seconds(out: Path) -> np.ndarray:
    return np.array([hop["seconds"] for hop in read_metrics(out)["hops"]])


def read_metrics(out: Path) -> dict:
    return json.loads((out / "metrics.json").read_text())


def measure_deployments(name: str, root: Path, stock_nodes: int = 0) -> list[dict]:
    table = SHARED_DIRECTORY / "data" / "human" / name / "data.parquet"
    for command in ("train", "rehearse"):
        time_process(TNFL_EXECUTABLE, command, table, "--out", root / command, "--threads", 1)
    if stock_nodes:
        with private_flower(stock_nodes) as flower:
            flower.run(data=table, out=root / "stock SuperNodes", threads=1)
    reference = root / "train"
    return [
        {
            "Table": name,
            "Run": out.name,
            "Round trips": read_metrics(out).get("round_trips", ""),
            "Seconds": read_metrics(out)["seconds"],
            "Seconds a hop over train": np.median(
                read_hop_seconds(out) - read_hop_seconds(reference)
            ),
            "Same clock": len({(o / "clock.safetensors").read_bytes() for o in (out, reference)})
            == 1,
        }
        for out in sorted(root.iterdir())
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        rows = measure_deployments("prot_olink_zoodsma", Path(root, "olink"), stock_nodes=3)
        print_table(
            "Deployments on loopback",
            rows + measure_deployments(METHYLATION, Path(root, "methylation")),
        )
