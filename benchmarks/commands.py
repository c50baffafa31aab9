"""Every command and its Python twin beside a plain equivalent: whole processes on one thread."""

import contextlib
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import (
    CACHE_DIRECTORY,
    TNFL_EXECUTABLE,
    get_simulated_table,
    load_or_measure,
    print_table,
    run_yardstick,
    time_process,
)
from benchmarks.flower_run import private_flower

SEED = 7
SIZES = {"small": (600, 100, 3), "usual": (5_000, 1_000, 8), "tenfold": (50_000, 1_000, 8)}
"""Subjects, features and centers."""
ORDERS = 4
DANN = {"alpha": 1, "filter": "with"}
PREPARE = """import sys, pandas as pd
table = pd.read_parquet(sys.argv[1])
first = table["center"] == table["center"][0]
arms = table.assign(age=table["age"].mask(first, 60), treatment=table.index % 2)
arms.to_parquet(sys.argv[2])"""


class CommandBenchmark:
    def __init__(self, size: str) -> None:
        self.size, self.table = size, get_simulated_table(SEED, *SIZES[size])
        self.directory = directory = CACHE_DIRECTORY / f"commands-{size}"
        labels = pd.read_parquet(self.table, columns=["sample_id", "center", "age"])
        self.center = labels["center"][0]
        if not (directory / "arms.parquet").exists():
            time_process(TNFL_EXECUTABLE, "train", self.table, "--out", directory, "--overwrite")
            time_process(
                TNFL_EXECUTABLE,
                "predict",
                directory,
                self.table,
                "--out",
                directory / "ages.csv",
                "--overwrite",
            )
            outcome = np.random.default_rng(SEED).normal(size=len(labels))
            labels.assign(outcome=outcome).to_csv(directory / "outcomes.csv", index=False)
            # In a process of its own, since a child's peak begins at its parent's.
            time_process(sys.executable, "-c", PREPARE, self.table, directory / "arms.parquet")

    def time_command(self, name: str, *command: object) -> list[float]:
        """Return the seconds and the peak GB."""

        def measure() -> list[float]:
            run = time_process(*command)
            rest = float(run.output or 0) if name.startswith("plain") else 0
            return [run.seconds + rest, run.peak_gb]

        return load_or_measure(f"commands-{self.size}/{name}", measure)

    def time_plain(self, name: str) -> float:
        command = sys.executable, "-m", "benchmarks.plain", name, self.table, self.directory
        return self.time_command(f"plain {name}", *command)[0]

    def time_script(self, name: str, *options: object) -> float:
        measure = partial(run_yardstick, name, self.table, *options)
        return load_or_measure(f"commands-{self.size}/{name}", lambda: measure().seconds)

    def measure_command(
        self, name: str, plain_seconds: float, *inputs: Path, **options: object
    ) -> dict:
        out = self.directory / name.replace(" ", "-")
        if name != "check":
            options |= {"out": out / "ages.csv" if name == "predict" else out, "overwrite": True}
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in options.items()
        ]
        arguments = {key: str(v) if isinstance(v, Path) else v for key, v in options.items()}
        call = f"{name.replace(' ', '_')}(*sys.argv[1:], **{arguments})"
        if name == "predict":
            call = (
                f"Clock.load(sys.argv[1]).predict_table(sys.argv[2]).to_csv({arguments['out']!r})"
            )
        code = f"import sys, tnfl_flower; tnfl_flower.{call}"
        cli, peak = self.time_command(name, TNFL_EXECUTABLE, *name.split(), *inputs, *flags)
        python, _ = self.time_command(f"{name} in Python", sys.executable, "-c", code, *inputs)
        return {"CLI": cli, "Python": python, "Peak GB": peak, "Speedup": plain_seconds / cli}

    def time_flower(self) -> float:
        started = time.perf_counter()
        with private_flower() as flower:
            options = {"data": self.table, "out": self.directory / "flower", "overwrite": True}
            status = flower.run(SIZES[self.size][2], threads=1, **options)
            if status[0] != "finished:completed":
                raise RuntimeError(status)
            return time.perf_counter() - started

    def time_deployment_commands(self) -> dict[str, list[float]]:
        """The commands before and after a deployment's run, for two of the centers."""
        names = pd.read_parquet(self.table, columns=["center"])["center"].unique()[:2]
        timings = {}
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            contextlib.chdir(temporary_directory),
        ):

            def run(command: str, *arguments: object) -> str:
                finished = time_process(TNFL_EXECUTABLE, *command.split(), *arguments)
                timings[command] = [finished.seconds, finished.peak_gb]
                return finished.output.split()[-1]

            run("coordinator init", "hub", "--address=127.0.0.1:8443")
            fingerprints = [
                run("site init", item, "--name", item, "--data", self.table) for item in names
            ]
            run("coordinator register", "hub", *(f"{item}/card.json" for item in names))
            run(
                "site accept",
                names[0],
                f"{names[1]}/card.json",
                "--send",
                "--fingerprint",
                fingerprints[1],
            )
            Path("trust.csv").write_text(f"from,to\n{','.join(names)}\n")
            plan = run("coordinator plan", "hub", "--trust=trust.csv")
            run("site approve", names[0], "hub/plan.json", "--fingerprint", plan)
            run("coordinator status", "hub")
            run("site log", names[0])
            run("verify", self.directory / "rehearse")
            run("coordinator combine", self.directory / "associate", "--out=combined")
            run("demo")
        return timings

    def measure_deployment_commands(self) -> dict[str, dict]:
        timings = load_or_measure(
            f"commands-{self.size}/stewardship", self.time_deployment_commands
        )
        return {name: {"CLI": cli, "Peak GB": peak} for name, (cli, peak) in timings.items()}

    def measure_all(self) -> dict[str, dict]:
        table, directory, measure_command, time_plain = (
            self.table,
            self.directory,
            self.measure_command,
            self.time_plain,
        )
        paper = self.time_script("paper.py", "--threads", 1)
        both = paper + self.time_script("pooled.py", "ridge")
        flower_seconds = load_or_measure(f"commands-{self.size}/flwr run", self.time_flower)
        outcome = {"samples": directory / "outcomes.csv", "outcome": "outcome"}
        compare_options = {
            "methods": "default,pooled",
            "backbones": "agemoe",
            "orders": 1,
            "new_site": "none",
        }
        holdout_options = DANN | {"held_out": self.center, "rivals": "mean"}
        arms = DANN | {"study": self.center, "control": 0, "rivals": "mean"}
        treated = directory / "arms.parquet"
        return {
            "check": measure_command("check", time_plain("check"), table),
            "train": measure_command("train", paper, table),
            "flwr run": {"CLI": flower_seconds, "Speedup": paper / flower_seconds},
            "rehearse": measure_command("rehearse", paper, table),
            "predict": measure_command("predict", time_plain("predict"), directory, table),
            "associate": measure_command(
                "associate", time_plain("associate"), directory / "ages.csv", **outcome
            ),
            "explain": measure_command("explain", time_plain("explain"), directory, table),
            "compare": measure_command("compare", both, table, workers=1, **compare_options),
            "sweep": measure_command("sweep", ORDERS * paper, table, workers=1, orders=ORDERS),
            "dann train": measure_command("dann train", time_plain("dann"), table, **DANN),
            "dann evaluate": measure_command(
                "dann evaluate", time_plain("dann"), table, **holdout_options
            ),
            "dann intervene": measure_command(
                "dann intervene", time_plain("dann"), treated, **arms
            ),
            **self.measure_deployment_commands(),
        }


if __name__ == "__main__":
    for size in sys.argv[1:] or SIZES:
        results = pd.DataFrame(CommandBenchmark(size).measure_all()).T.rename_axis("Command")
        print_table(f"Seconds at size {SIZES[size]}", results.reset_index().to_dict("records"))
