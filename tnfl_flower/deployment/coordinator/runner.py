"""Execution of the coordinator's plan, on a SuperLink that runs for its duration."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from tnfl_flower._flower.grid import suppress_flower_logs
from tnfl_flower._flower.superlink import run_superlink
from tnfl_flower.address import get_listen_address, parse_address
from tnfl_flower.deployment.configs import RunnerConfig
from tnfl_flower.deployment.coordinator.grid import ResumingGrid, SiteTimeoutError
from tnfl_flower.deployment.coordinator.store import CERTIFICATE_FILE, KEY_FILE, CoordinatorStore
from tnfl_flower.deployment.directories import lock_directory
from tnfl_flower.deployment.documents import DeploymentPlan, build_site_metadata
from tnfl_flower.deployment.reply_cache import ReplyCache
from tnfl_flower.deployment.route_record import ROUTE_RECORD_FILE, RouteRecord
from tnfl_flower.output import validate_output_paths
from tnfl_flower.training import workflow
from tnfl_flower.training.result import RESULT_FILES, Result
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.progress import ProgressCallback
from tnfl_strategies.workflows import finish_run

FINAL_BROADCAST_TIMEOUT = 15.0
FINISHED_STATE = "Finished"
logger = logging.getLogger("tnfl")


def run_plan(
    coordinator: CoordinatorStore,
    out: Path | None,
    options: Mapping[str, Any],
    progress: ProgressCallback,
    resume: bool,
) -> Result:
    """Run the current plan to its end. `options` are those of `RunnerConfig`.

    Without `out`, only the route record is written, to the coordinator's directory.
    """
    plan, config = coordinator.load_plan(), RunnerConfig.from_options(options)
    plan_id, directory = plan.fingerprint, coordinator.path
    cache, status = ReplyCache(directory, plan_id), coordinator.read_status(plan_id)
    is_finished = status is not None and status.state == FINISHED_STATE
    if is_finished and not resume:
        raise TnflError("The plan is finished. `tnfl coordinator resume` writes its results again.")
    if cache.list_keys() and not resume:
        raise TnflError("The plan has started. `tnfl coordinator resume` continues it.")
    if out is not None:
        overwrite = config.overwrite or (not is_finished and _has_partial_results(plan, out))
        validate_output_paths(
            [out / name for name in (ROUTE_RECORD_FILE, *RESULT_FILES)], overwrite
        )
    listen = parse_address(config.listen) if config.listen else get_listen_address(plan.address)
    node_keys = {name: card.node for name, card in plan.cards.items()}

    def write_waiting_status(sites: list[str], message_type: str) -> None:
        coordinator.write_status(
            plan_id, f"Waiting for {format_names(sites, 20)} on {message_type}"
        )

    with (
        lock_directory(directory),
        suppress_flower_logs(logging.CRITICAL),
        run_superlink(
            node_keys, listen, directory / CERTIFICATE_FILE, directory / KEY_FILE
        ) as link,
    ):
        suffix = f", resuming after {len(cache.list_keys())} finished steps" if resume else ""
        progress(f"Listening on {listen[0]}:{listen[1]}{suffix}")
        grid = ResumingGrid(link, plan_id, cache, config.timeout, write_waiting_status)
        federation = Federation(grid, link.node_ids, build_site_metadata(plan.cards))
        edges = [edge for edge in coordinator.settings.edges if set(edge) <= set(plan.cards)]
        run_config = RunConfig(plan.settings, edges, plan=plan.run_plan)
        try:
            result = _run_server_app(federation, run_config, progress)
            result = _add_deployment_metrics(result, plan, grid)
            record = RouteRecord(plan=plan, receipts=grid.receipts)
            record.write((out or directory) / ROUTE_RECORD_FILE)
            if out is not None:
                result.save(out, overwrite=True)
            if not is_finished:
                grid.heartbeat_timeout = min(grid.heartbeat_timeout, FINAL_BROADCAST_TIMEOUT)
                _broadcast_final_clock(result, federation)
        except TnflError as error:
            coordinator.write_status(plan_id, f"Stopped: {error}")
            raise
        coordinator.write_status(plan_id, FINISHED_STATE)
    return result


def _has_partial_results(plan: DeploymentPlan, output_directory: Path) -> bool:
    """Return whether an interrupted run of `plan` already wrote to `output_directory`."""
    with suppress(TnflError):
        return RouteRecord.read(output_directory / ROUTE_RECORD_FILE).plan == plan
    return False


def _run_server_app(
    federation: Federation, config: RunConfig, progress: ProgressCallback
) -> Result:
    app, results = ServerApp(), []

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        results.append(workflow.run_workflow(federation, config, progress))

    app(federation.grid, Context(0, 0, {}, RecordDict(), {}))
    return results[0]


def _add_deployment_metrics(result: Result, plan: DeploymentPlan, grid: ResumingGrid) -> Result:
    """Add the plan, and the original hop durations, since a resumed run replays its hops."""
    hops = zip(result.hops, grid.hop_seconds[len(plan.route) :], strict=False)
    return replace(
        result,
        hops=[replace(hop, seconds=seconds) for hop, seconds in hops],
        seconds=max(result.seconds, sum(grid.hop_seconds)),
        deployment={
            "plan": plan.fingerprint,
            "dropped": plan.dropped,
            "round_trips": grid.round_trips + 1,
        },
    )


def _broadcast_final_clock(result: Result, federation: Federation) -> None:
    try:
        finish_run(federation, result.clock.model.to_bytes())
    except SiteTimeoutError as error:
        sites = format_names(error.centers, 20)
        logger.warning("%s did not receive the final clock. Send them the files.", sites)
