"""The ServerApp of `flwr run`."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tnfl_flower._flower.grid import suppress_flower_logs
from tnfl_flower.options import FlowerRunPaths, RunOptions
from tnfl_flower.output import validate_output_paths
from tnfl_flower.training import workflow
from tnfl_flower.training.result import RESULT_FILES
from tnfl_flower.trust_file import read_trust
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.errors import TnflError

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train a clock on the simulation's nodes, and save the result."""
    paths = FlowerRunPaths.from_options(context.run_config)
    options = RunOptions.from_options(context.run_config, bool(paths.trust))
    for name in ("data", "samples", "out", "trust"):
        if (path := getattr(paths, name)) and not Path(path).is_absolute():
            raise TnflError(f"{name}={path!r} must be an absolute path under `flwr run`.")
    if options.training.method == "pooled":
        raise TnflError("Nodes cannot pool their rows. Use `tnfl train --method pooled`.")
    out = paths.get_output_directory(context.run_id)
    validate_output_paths([out / name for name in RESULT_FILES], paths.overwrite)
    if not paths.data:
        _print_progress("No data were given, so the centers are simulated.")
    config = RunConfig(options.training, read_trust(paths.trust or None), options.route)
    with suppress_flower_logs():
        result = workflow.run_workflow(Federation.discover_sites(grid), config, _print_progress)
    result.save(out, paths.overwrite)
    _print_progress(f"{result.summary()}\nResults are in {out}")


def _print_progress(line: str) -> None:
    """Flower streams a ServerApp's output to `flwr run --stream`."""
    print(line, flush=True)
