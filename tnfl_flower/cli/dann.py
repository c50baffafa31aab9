"""The commands under `tnfl dann`."""

from typing import Any

import typer

import tnfl_flower
from tnfl_clients.data.config import DataConfig
from tnfl_flower.analysis.config import AnnotationConfig
from tnfl_flower.cli.commands import (
    DataArgument,
    OptionGroup,
    OutOption,
    OverwriteOption,
    SamplesOption,
    print_progress,
    print_result,
    register_command,
)
from tnfl_flower.experiments.dann.config import (
    BaselineConfig,
    DannConfig,
    HoldoutConfig,
    InterventionConfig,
)
from tnfl_strategies.protocol.configs import HardwareConfig

app = typer.Typer(
    help="The pooled comparison: a domain-adversarial clock with a gene filter.",
    no_args_is_help=True,
)
SHARED_PANELS: dict[str, OptionGroup] = {
    "training": DannConfig,
    "data": DataConfig,
    "hardware": HardwareConfig,
}
GENE_SETS = (AnnotationConfig, ["gene_sets"])


@register_command(app, enrichment=GENE_SETS, **SHARED_PANELS)
def train(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Train a DANN clock on all studies in DATA. Repeat the command to resume."""
    options |= {"samples": samples, "overwrite": overwrite}
    print_result(tnfl_flower.dann_train(data, out=out, progress=print_progress, **options), out)


@register_command(
    app, evaluation=[HoldoutConfig, BaselineConfig], enrichment=GENE_SETS, **SHARED_PANELS
)
def evaluate(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Score the DANN and baselines on held-out studies. Repeat the command to resume."""
    options |= {"samples": samples, "overwrite": overwrite}
    print_result(tnfl_flower.dann_evaluate(data, out=out, progress=print_progress, **options), out)


@register_command(app, intervention=[InterventionConfig, BaselineConfig], **SHARED_PANELS)
def intervene(
    data: DataArgument,
    out: OutOption,
    samples: SamplesOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Test whether predicted age differs between treated and control groups."""
    options |= {"samples": samples, "overwrite": overwrite}
    print_result(tnfl_flower.dann_intervene(data, out=out, progress=print_progress, **options), out)
