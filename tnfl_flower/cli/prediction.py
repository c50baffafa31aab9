"""The command `predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tnfl_clients.data.config import DataConfig
from tnfl_clients.io.options import ReadOptions
from tnfl_flower.cli.commands import (
    ClockArgument,
    DataArgument,
    OverwriteOption,
    SamplesOption,
    register_command,
)

app = typer.Typer()


@register_command(app, data=(DataConfig, ["labels", "keep", "value_type"]), reading=ReadOptions)
def predict(
    clock: ClockArgument,
    data: DataArgument,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    samples: SamplesOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Predict ages, with 90% intervals, for the samples in DATA."""
    from tnfl_flower.prediction.command import predict_to_file

    typer.echo(predict_to_file(clock, data, out, samples, overwrite, options))
