"""The commands under `tnfl coordinator`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tnfl_flower.cli.commands import (
    OutOption,
    OverwriteOption,
    print_progress,
    print_result,
    register_command,
)
from tnfl_flower.deployment.configs import PlanningConfig, RunnerConfig
from tnfl_flower.options import RouteConfig
from tnfl_strategies.protocol.configs import TrainingConfig

if TYPE_CHECKING:
    from tnfl_flower.deployment.coordinator.store import CoordinatorStore

app = typer.Typer(help="Plan and run a consortium's training.", no_args_is_help=True)
DirectoryArgument = Annotated[Path, Argument(help="The coordinator's directory.")]


@register_command(app)
def init(
    directory: DirectoryArgument,
    address: Annotated[
        str, Option(metavar="HOST:PORT", help="Address at which the sites reach this machine.")
    ],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Change the address, which requires a new plan.")
    ] = False,
) -> None:
    """Create the coordinator's directory and TLS certificate."""
    from tnfl_flower.deployment.coordinator.store import CoordinatorStore

    CoordinatorStore.create(directory, address, overwrite)
    typer.echo(f"Created {directory}. Add the sites' cards with `tnfl coordinator register`.")


@register_command(app)
def register(
    directory: DirectoryArgument,
    cards: Annotated[list[Path], Argument(help="The sites' card.json files.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a site's keys.")] = False,
) -> None:
    """Register sites, so that plans include them and their nodes can connect."""
    from tnfl_flower.deployment.documents import SiteCard

    coordinator = _open_coordinator(directory)
    for card in [SiteCard.read(path) for path in cards]:
        coordinator.register(card, overwrite)
        typer.echo(f"Registered {card.name}: {card.fingerprint}")


@register_command(app, training=[TrainingConfig, RouteConfig, PlanningConfig])
def plan(
    directory: DirectoryArgument,
    trust: Annotated[Path, Option(help="Trust graph: a table with the columns from,to.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan without saving it.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the existing plan.")] = False,
    **options: Any,
) -> None:
    """Find the route and the shared features, and write the plan. No site needs to be online."""
    from tnfl_flower.deployment.coordinator.store import PLAN_FILE
    from tnfl_flower.deployment.documents import format_plan
    from tnfl_flower.trust_file import read_trust

    coordinator, edges = _open_coordinator(directory), read_trust(trust) or []
    new_plan = coordinator.build_plan(edges, options)
    typer.echo(format_plan(new_plan))
    if not dry_run:
        coordinator.save_plan(new_plan, edges, overwrite)
        typer.echo(f"Send {directory / PLAN_FILE} to every site.")
        typer.echo(f"Fingerprint: {new_plan.fingerprint}")


@register_command(app, running=RunnerConfig)
def start(directory: DirectoryArgument, out: OutOption, **options: Any) -> None:
    """Start the SuperLink, and run the plan to its end."""
    _run_plan(directory, out, options, resume=False)


@register_command(app, running=RunnerConfig)
def resume(directory: DirectoryArgument, out: OutOption, **options: Any) -> None:
    """Continue from the last finished step."""
    _run_plan(directory, out, options, resume=True)


@register_command(app)
def status(directory: DirectoryArgument) -> None:
    """Show the plan's progress, and the sites that it is waiting for."""
    typer.echo(_open_coordinator(directory).format_status())


@register_command(app)
def combine(
    estimates: Annotated[
        list[Path], Argument(help="Each site's association.json, from `tnfl associate`.")
    ],
    out: OutOption,
    overwrite: OverwriteOption = False,
) -> None:
    """Combine the sites' estimates of an association by meta-analysis."""
    from tnfl_flower.analysis.association.api import combine_files

    result = combine_files(estimates)
    result.save(out, overwrite)
    print_result(result, out)


def _run_plan(directory: Path, out: Path, options: dict[str, Any], resume: bool) -> None:
    from tnfl_flower.deployment.coordinator.runner import run_plan

    print_result(run_plan(_open_coordinator(directory), out, options, print_progress, resume), out)


def _open_coordinator(directory: Path) -> CoordinatorStore:
    from tnfl_flower.deployment.coordinator.store import CoordinatorStore

    return CoordinatorStore(directory)
