"""`rehearse`: a complete deployment on the loopback interface, with one process for each site."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from tnfl_clients.data.config import DataArguments
from tnfl_clients.data.loading import combine_column_roles, load_centers
from tnfl_clients.io.registry import DataSource
from tnfl_flower.deployment.loopback.processes import launch_site_processes
from tnfl_flower.deployment.loopback.provisioning import provision_deployment
from tnfl_flower.options import RunOptions, list_input_files, validate_arguments
from tnfl_flower.output import (
    get_private_directory,
    unescape_formulas,
    validate_not_inputs,
    validate_output_paths,
    write_files,
)
from tnfl_flower.training.center_files import get_center_filename, validate_center_files
from tnfl_flower.trust_file import TrustSource, read_trust
from tnfl_strategies.planning import COMPLETE_GRAPH_NOTICE
from tnfl_strategies.protocol.configs import HardwareArguments, TrainingArguments
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress
from tnfl_strategies.routing import build_trust_graph

if TYPE_CHECKING:
    from tnfl_flower.training.result import Result

HEARTBEAT_TIMEOUT = 120
TEXT_COLUMNS = ["sample_id", "subject_id", "center", "sex", "tissue", "unit", "target", "clock"]


class RehearseArguments(TrainingArguments, DataArguments, HardwareArguments):
    """The training, data and hardware options of `rehearse`."""


def rehearse(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    trust: TrustSource = None,
    route: Sequence[str] | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[RehearseArguments],
) -> Result:
    """Train the same clock as `train`, through keys, approvals, TLS and disclosure logs.

    Parameters
    ----------
    data : path or DataFrame
        A table with a `center` column, or a directory with one file for each center.
    samples : path or DataFrame, optional
        A sample sheet, joined to `data` by sample id.
    out : path, optional
        Output directory, which also gets `route.json` and each site's log. Per-sample files go to
        its sibling `OUT-private`.
    overwrite : bool, default False
        Whether to replace an existing result in `out`.
    trust : path, DataFrame, DiGraph or iterable of pairs, optional
        Directed edges along which the model may be sent. Default: the complete graph.
    route : sequence of str, optional
        The centers in order. Default: a short walk over the trust graph.
    progress : callable, optional
        Called with each progress message.
    **options : RehearseArguments
        The other options of `tnfl rehearse`. None selects the default.

    Returns
    -------
    Result
        The clock, its metrics and the age accelerations.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or a site fails.
    """
    validate_arguments("rehearse", options, RehearseArguments)
    edges = read_trust(trust)
    site_options: dict[str, Any] = {**options, "route": route}
    run_options = RunOptions.from_options(site_options, edges is not None)
    with (
        tempfile.TemporaryDirectory(prefix="tnfl-") as root,
        launch_site_processes() as start_sites,
    ):
        # These load torch, which this process and the launcher now do concurrently.
        from tnfl_flower.deployment.coordinator.runner import run_plan
        from tnfl_flower.deployment.route_record import ROUTE_RECORD_FILE
        from tnfl_flower.training.result import RESULT_FILES

        if out is not None:
            paths = [Path(out, name) for name in (*RESULT_FILES, ROUTE_RECORD_FILE)]
            validate_not_inputs(paths, [data, samples, trust, *list_input_files(options)])
            validate_output_paths(paths, overwrite)
        centers = load_centers(data, run_options.data, run_options.training.seed, samples)
        names = [center.name for center in centers]
        if out is not None:
            validate_center_files(Path(out), names, overwrite)
            validate_output_paths([Path(out, _get_log_filename(name)) for name in names], overwrite)
        if edges is None:
            progress(COMPLETE_GRAPH_NOTICE)
        for name, source in (("data", data), ("samples", samples)):
            if source is not None:
                site_options[name] = _ensure_file(source, Path(root, f"{name}.parquet"))
        trusted_edges = list(build_trust_graph(names, edges).edges)
        coordinator, sites = provision_deployment(Path(root), centers, trusted_edges, site_options)
        role_tables = [center.column_roles for center in centers]
        del centers
        progress(f"Starting {len(sites)} sites")
        start_sites([site.path for site in sites])
        result = run_plan(coordinator, None, {"timeout": HEARTBEAT_TIMEOUT}, progress, resume=False)
        acceleration = {
            site.name: _read_acceleration(path)
            for site in sites
            for path in site.path.glob("results/*/acceleration.csv")
        }
        features = result.clock.model.preprocessor.schema.features
        column_roles = combine_column_roles(role_tables, features)
        result = replace(result, acceleration=acceleration, edges=edges, column_roles=column_roles)
        files = {_get_log_filename(site.name): site.open_log().path.read_bytes() for site in sites}
        files[ROUTE_RECORD_FILE] = (coordinator.path / ROUTE_RECORD_FILE).read_bytes()
    if out is not None:
        write_files(Path(out), files, overwrite)
        result.save(out, overwrite)
        if result.acceleration:
            progress(f"Per-sample files are in {get_private_directory(out)}")
    return result


def _ensure_file(source: DataSource, parquet_path: Path) -> Path:
    """Return the path of `source`. A DataFrame is first written to `parquet_path`."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if not isinstance(source, pd.DataFrame):
        raise TnflError(f"rehearse takes a path or a DataFrame, not {type(source).__name__}.")
    text_types = dict.fromkeys(source.select_dtypes([object, "string"]).columns, "string")
    source.astype(text_types).rename(columns=str).to_parquet(parquet_path)
    return parquet_path


def _read_acceleration(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False)
    text_columns = table.columns.intersection(TEXT_COLUMNS)
    return table.assign(**{name: unescape_formulas(table[name]) for name in text_columns})


def _get_log_filename(center: str) -> str:
    return f"logs/{Path(get_center_filename(center)).stem}.jsonl"
