"""The commands `explain` and `associate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tnfl_flower
from tnfl_clients.data.config import DataConfig
from tnfl_clients.io.options import ReadOptions
from tnfl_flower.analysis.config import AnnotationConfig, AssociationConfig, ExplanationConfig
from tnfl_flower.cli.commands import (
    ClockArgument,
    DataArgument,
    OutOption,
    OverwriteOption,
    SamplesOption,
    print_progress,
    print_result,
    register_command,
)
from tnfl_strategies.protocol.configs import HardwareConfig

app = typer.Typer()


@register_command(
    app,
    explanation=ExplanationConfig,
    annotation=AnnotationConfig,
    data=[(DataConfig, ["labels"]), ReadOptions],
    hardware=(HardwareConfig, ["threads"]),
)
def explain(
    clock: ClockArgument,
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    also: Annotated[
        list[str] | None,
        Option(metavar="CLOCK", help="Clocks of other seeds or routes, to measure stability."),
    ] = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Rank a clock's features, pairs and groups on DATA, and test them against gene sets."""
    options |= {"samples": samples, "also": also, "overwrite": overwrite}
    print_result(tnfl_flower.explain(clock, data, out=out, progress=print_progress, **options), out)


@register_command(app, model=AssociationConfig, data=(DataConfig, ["labels"]))
def associate(
    accelerations: Annotated[
        Path, Argument(help="A run's directory, or the output of `tnfl predict`.")
    ],
    out: OutOption,
    samples: SamplesOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Regress an outcome on age acceleration at each center, and combine the estimates."""
    options |= {"samples": samples, "overwrite": overwrite}
    print_result(tnfl_flower.associate(accelerations, out=out, **options), out)
