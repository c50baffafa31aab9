"""The command `check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tnfl_flower
from tnfl_clients.data.config import DataConfig
from tnfl_flower.cli.commands import DataArgument, OverwriteOption, SamplesOption, register_command

app = typer.Typer()


@register_command(app, data=DataConfig)
def check(
    data: DataArgument,
    samples: SamplesOption = None,
    out: Annotated[Path | None, typer.Option(help="Directory for columns.csv.")] = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """List every problem in DATA, and what is inferred and unused. Nothing is sent."""
    result = tnfl_flower.check(data, samples=samples, out=out, overwrite=overwrite, **options)
    typer.echo(result.summary())
    raise typer.Exit(1 if result.problems else 0)
