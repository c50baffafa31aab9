"""The commands under `tnfl site`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tnfl_clients.data.config import DataConfig
from tnfl_flower.cli.commands import SamplesOption, print_progress, register_command
from tnfl_flower.deployment.configs import SitePolicy
from tnfl_strategies.protocol.configs import HardwareConfig

if TYPE_CHECKING:
    from tnfl_flower.deployment.site.store import SiteStore

app = typer.Typer(help="Take part in a consortium as a site's data steward.", no_args_is_help=True)
DirectoryArgument = Annotated[Path, Argument(help="The site's directory.")]
FINGERPRINT_HELP = "The file's fingerprint, from its author by a separate channel such as a call."


@register_command(app, site=SitePolicy, data=DataConfig, hardware=HardwareConfig)
def init(
    directory: DirectoryArgument,
    data: Annotated[Path, Option(help="The site's data file.")],
    samples: SamplesOption = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a site's options, and keep its keys.")
    ] = False,
    **options: Any,
) -> None:
    """Validate the data, and create the site's keys and card."""
    from tnfl_flower.deployment.documents import SiteCard
    from tnfl_flower.deployment.site.store import CARD_FILE, SiteStore

    site = SiteStore.create(directory, data, options | {"samples": samples, "overwrite": overwrite})
    card = SiteCard.read(directory / CARD_FILE)
    typer.echo(
        f"{card.name}: {card.training_subject_count} training subjects, {len(card.features)} "
        f"features.\nNo statistic of fewer than {site.policy.limit} subjects will leave the site.\n"
        f"Limit on the AUC of membership inference: {site.policy.max_auc:g}\n"
        f"Send {directory / CARD_FILE} to the coordinator and to the other sites.\n"
        f"Fingerprint: {card.fingerprint}"
    )


@register_command(app)
def accept(
    directory: DirectoryArgument,
    card: Annotated[Path, Argument(help="Another site's card.")],
    fingerprint: Annotated[str, Option(help=FINGERPRINT_HELP)],
    send: Annotated[bool, Option("--send", help="Allow sending the model to that site.")] = False,
    receive: Annotated[
        bool, Option("--receive", help="Allow receiving the model from that site.")
    ] = False,
) -> None:
    """Accept another site's keys and grant it edges, replacing its earlier grants."""
    from tnfl_flower.deployment.documents import SiteCard

    site, peer = _open_site(directory), SiteCard.read(card)
    site.accept(peer, fingerprint, send, receive)
    granted_edges = [" -> ".join(edge) for edge in sorted(site.edges) if peer.name in edge]
    typer.echo(f"Accepted {peer.name}. Granted: {', '.join(granted_edges) or 'no edge'}.")


@register_command(app)
def approve(
    directory: DirectoryArgument,
    plan: Annotated[Path, Argument(help="The coordinator's plan.json.")],
    fingerprint: Annotated[
        str | None, Option(help=f"{FINGERPRINT_HELP} Without it, nothing is approved.")
    ] = None,
) -> None:
    """Show a plan, validate it against the site's settings, and approve it."""
    from tnfl_flower.deployment import documents

    site, stored_plan = _open_site(directory), documents.read_plan(plan)
    documents.verify_cards(stored_plan)
    typer.echo(documents.format_plan(stored_plan))
    if fingerprint is not None:
        documents.verify_fingerprint(fingerprint, stored_plan.fingerprint, "The plan")
    typer.echo(site.format_expected_aucs(site.validate_plan(stored_plan)))
    if fingerprint is None:
        typer.echo("The plan is valid for this site. To approve it, add its --fingerprint.")
    else:
        site.approve(stored_plan, fingerprint)
        typer.echo("Approved. Run `tnfl site start` to take part.")


@register_command(app)
def start(directory: DirectoryArgument) -> None:
    """Run the site's node until the approved plan is finished. Run it again to resume."""
    from tnfl_flower.deployment.site.node import run_node

    run_node(_open_site(directory), print_progress)


@register_command(app)
def log(directory: DirectoryArgument) -> None:
    """Show everything that has left the site, and verify the log's hash chain."""
    typer.echo(_open_site(directory).open_log().summary())


def _open_site(directory: Path) -> SiteStore:
    from tnfl_flower.deployment.site.store import SiteStore

    return SiteStore(directory)
