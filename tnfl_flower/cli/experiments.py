"""The commands `compare` and `sweep`."""

from typing import Any

import typer

import tnfl_flower
from tnfl_clients.data.config import DataConfig
from tnfl_flower.cli.commands import (
    DataArgument,
    OptionGroup,
    OutOption,
    OverwriteOption,
    SamplesOption,
    TrustOption,
    print_progress,
    print_result,
    register_command,
)
from tnfl_flower.experiments.config import ComparisonConfig, ExperimentConfig, WorkerConfig
from tnfl_strategies.protocol.configs import HardwareConfig

app = typer.Typer()
HARDWARE_OPTIONS: list[OptionGroup] = [WorkerConfig, (HardwareConfig, ["device"])]


@register_command(app, training=ComparisonConfig, data=DataConfig, hardware=HARDWARE_OPTIONS)
def compare(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    trust: TrustOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Compare methods and backbones on the same splits. Run it again to resume."""
    options |= {"samples": samples, "trust": trust, "overwrite": overwrite}
    print_result(tnfl_flower.compare(data, out=out, progress=print_progress, **options), out)


@register_command(app, training=ExperimentConfig, data=DataConfig, hardware=HARDWARE_OPTIONS)
def sweep(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    trust: TrustOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Measure the effect of the order of centers. Run it again to resume."""
    options |= {"samples": samples, "trust": trust, "overwrite": overwrite}
    print_result(tnfl_flower.sweep(data, out=out, progress=print_progress, **options), out)
