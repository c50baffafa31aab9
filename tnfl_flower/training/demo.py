"""`tnfl demo`: a run on simulated centers that also saves its inputs as examples."""

from itertools import count
from pathlib import Path

import pandas as pd

from tnfl_flower.output import to_escaped_csv, validate_output_paths, write_files
from tnfl_flower.simulated import simulate
from tnfl_flower.training.api import train
from tnfl_flower.training.result import RESULT_FILES
from tnfl_strategies.protocol.progress import ProgressCallback

# Site 4 is connected to site 3 only, so the route must visit site 3 twice.
EDGES = [(1, 2), (2, 3), (3, 4), (4, 3), (3, 5), (5, 6), (6, 2)]
INPUT_FILES = ("simulated.csv", "trust.csv")


def run_demo(out: Path | None, seed: int, overwrite: bool, progress: ProgressCallback) -> None:
    """Train on simulated data, and write the result and the inputs to `out`."""
    candidates = (Path("runs", f"demo-{number}") for number in count(1))
    out = out or next(path for path in candidates if not path.exists())
    validate_output_paths([out / name for name in (*RESULT_FILES, *INPUT_FILES)], overwrite)
    data = simulate()
    trust = pd.DataFrame([(f"site-{a}", f"site-{b}") for a, b in EDGES], columns=["from", "to"])
    progress("The centers and their subjects are simulated.")
    result = train(data, trust=trust, seed=seed, out=out, overwrite=overwrite, progress=progress)
    write_files(
        out, dict(zip(INPUT_FILES, map(to_escaped_csv, (data, trust)), strict=True)), overwrite
    )
    print(f"{result.summary()}\nOpen {out / 'report.html'}. The inputs are beside it.")
