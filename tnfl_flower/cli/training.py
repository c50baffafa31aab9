"""The commands `demo`, `train`, `rehearse` and `verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tnfl_flower
from tnfl_clients.data.config import DataConfig
from tnfl_flower.cli.commands import (
    ClockArgument,
    DataArgument,
    OutOption,
    OverwriteOption,
    SamplesOption,
    TrustOption,
    print_progress,
    print_result,
    register_command,
)
from tnfl_flower.options import CrossFittingConfig, RouteConfig
from tnfl_strategies.protocol.configs import HardwareConfig, TrainingConfig

app = typer.Typer()


@register_command(app)
def demo(
    out: Annotated[
        Path | None, Option(help="Output directory.", show_default="a new one under runs/")
    ] = None,
    seed: Annotated[int, Option(help="Seed of the split and of training.")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a clock on simulated centers."""
    from tnfl_flower.training.demo import run_demo

    run_demo(out, seed, overwrite, print_progress)


@register_command(
    app,
    training=[TrainingConfig, RouteConfig, CrossFittingConfig],
    data=DataConfig,
    hardware=HardwareConfig,
)
def train(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    trust: TrustOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Train a clock on the centers in DATA."""
    options |= {"samples": samples, "trust": trust, "overwrite": overwrite}
    print_result(tnfl_flower.train(data, out=out, progress=print_progress, **options), out)


@register_command(
    app, training=[TrainingConfig, RouteConfig], data=DataConfig, hardware=HardwareConfig
)
def rehearse(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    trust: TrustOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Train through a complete deployment on this computer, with one process for each center."""
    options |= {"samples": samples, "trust": trust, "overwrite": overwrite}
    print_result(tnfl_flower.rehearse(data, out=out, progress=print_progress, **options), out)


@register_command(app)
def verify(
    clock: ClockArgument,
    record: Annotated[
        Path | None, Argument(help="The signed route record.", show_default="route.json beside it")
    ] = None,
) -> None:
    """Verify a deployment's clock against the signed record of its route."""
    typer.echo(
        f"{tnfl_flower.verify(clock, record)}\nThe clock is the one that this route released."
    )
