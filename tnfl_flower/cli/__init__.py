"""The `tnfl` command. Heavy libraries load inside the commands, so that --help is quick."""

import atexit
import gc
import logging
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from tnfl_flower.cli import (
    analysis,
    coordinator,
    dann,
    experiments,
    prediction,
    site,
    training,
    validation,
)
from tnfl_strategies.protocol.errors import TnflError

app = typer.Typer(
    help="Federated training of one aging clock across centers that cannot pool their data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def show_version(
    is_requested: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if is_requested:
        typer.echo(f"tnfl {metadata.version('tnfl')}")


app.add_typer(training.app)
app.add_typer(prediction.app)
app.add_typer(validation.app)
app.add_typer(analysis.app)
app.add_typer(experiments.app)
app.add_typer(dann.app, name="dann")
app.add_typer(site.app, name="site")
app.add_typer(coordinator.app, name="coordinator")


def main() -> None:
    """Run the CLI. Invalid input exits with code 1 and a message, without a traceback."""
    # Garbage collection over torch's objects takes a third of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # SIGTERM then cleans up temporary directories and child processes, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Note: %(message)s"))
    logging.getLogger("tnfl").addHandler(handler)
    try:
        app()
    except TnflError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    finally:
        logging.getLogger("tnfl").removeHandler(handler)
