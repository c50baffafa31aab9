"""`train`: federated training in one process, on data that the caller holds."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from tnfl_clients.data.config import DataArguments
from tnfl_clients.data.loading import combine_column_roles, load_centers
from tnfl_clients.data.splits import SiteDataset, assign_fold, pool_centers
from tnfl_clients.hardware import limit_threads, resolve_device
from tnfl_clients.io.registry import DataSource
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.site import Site
from tnfl_flower._flower.grid import InProcessGrid, suppress_flower_logs
from tnfl_flower.options import CrossFittingConfig, RunOptions, list_input_files, validate_arguments
from tnfl_flower.output import get_private_directory, validate_not_inputs, validate_output_paths
from tnfl_flower.training import workflow
from tnfl_flower.training.center_files import validate_center_files
from tnfl_flower.training.result import RESULT_FILES, Result
from tnfl_flower.trust_file import Edges, TrustSource, read_trust
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.configs import (
    HardwareArguments,
    TrainingArguments,
)
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress


class TrainArguments(TrainingArguments, DataArguments, HardwareArguments):
    """The training, data and hardware options of `train`."""


def train(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    trust: TrustSource = None,
    route: Sequence[str] | None = None,
    folds: int | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[TrainArguments],
) -> Result:
    """Train one clock across the centers in `data`.

    Parameters
    ----------
    data : path or DataFrame
        A table with a `center` column, or a directory with one file for each center.
    samples : path or DataFrame, optional
        A sample sheet, joined to `data` by sample id.
    out : path, optional
        Output directory. Per-sample files go to its sibling `OUT-private`.
    overwrite : bool, default False
        Whether to replace an existing result in `out`.
    trust : path, DataFrame, DiGraph or iterable of pairs, optional
        Directed edges along which the model may be sent. Default: the complete graph.
    route : sequence of str, optional
        The centers in order. Default: a short walk over the trust graph.
    folds : int, optional
        Number of folds, 2 to 10, with which to cross-fit an acceleration for every row.
    progress : callable, optional
        Called with each progress message.
    **options : TrainArguments
        The other options of `tnfl train`. None selects the default.

    Returns
    -------
    Result
        The clock, its metrics and the age accelerations.

    Raises
    ------
    TnflError
        If the data or an option is invalid.
    """
    validate_arguments("train", options, TrainArguments)
    edges = read_trust(trust)
    run_options = RunOptions.from_options({**options, "route": route}, edges is not None)
    fold_count = CrossFittingConfig.from_options({"folds": folds}).folds
    resolve_device(run_options.hardware)
    if out is not None:
        paths = [Path(out, name) for name in RESULT_FILES]
        validate_not_inputs(paths, [data, samples, trust, *list_input_files(options)])
        validate_output_paths(paths, overwrite)
    with suppress_flower_logs(), limit_threads(run_options.hardware.threads):
        centers = load_centers(data, run_options.data, run_options.training.seed, samples)
        progress(f"{len(centers)} centers, {sum(len(center.dataset) for center in centers)} rows")
        if out is not None:
            validate_center_files(Path(out), [center.name for center in centers], overwrite)
        result = _run_in_process(centers, run_options, edges, progress)
        if fold_count:
            acceleration = _cross_fit(centers, fold_count, run_options, edges, progress)
            result = replace(result, acceleration=acceleration)
    features = result.clock.model.preprocessor.schema.features
    column_roles = combine_column_roles([center.column_roles for center in centers], features)
    result = replace(result, column_roles=column_roles)
    if out is not None:
        result.save(out, overwrite)
        if result.acceleration:
            progress(f"Per-sample files are in {get_private_directory(out)}")
    return result


def _run_in_process(
    centers: list[SiteDataset], options: RunOptions, edges: Edges, progress: ProgressCallback
) -> Result:
    acceleration: dict[str, pd.DataFrame] = {}

    def create_federation(members: Sequence[SiteDataset]) -> Federation:
        sites = Site.create_all(
            members, edges, options.hardware, write_local_output=acceleration.__setitem__
        )
        return Federation.discover_sites(InProcessGrid(sites))

    is_pooled = options.training.method == "pooled"
    pooled = create_federation([pool_centers(centers)]) if is_pooled else None
    config = RunConfig(options.training, edges, options.route)
    result = workflow.run_workflow(create_federation(centers), config, progress, pooled)
    return replace(result, acceleration=acceleration)


def _cross_fit(
    centers: list[SiteDataset],
    fold_count: int,
    options: RunOptions,
    edges: Edges,
    progress: ProgressCallback,
) -> dict[str, pd.DataFrame]:
    """Return every row's acceleration, from a clock that was trained without the row's fold."""
    tables, seed, policy = [], options.training.seed, DisclosurePolicy()
    for fold_index in range(fold_count):
        progress(f"Cross-fitting, fold {fold_index + 1} of {fold_count}")
        fold = [assign_fold(center, fold_index, fold_count, seed, policy) for center in centers]
        sizes = {center.name: center.get_split("train").subject_count for center in fold}
        if small_centers := [name for name, size in sizes.items() if size < MIN_CELL_SIZE]:
            raise TnflError(
                f"With --folds {fold_count}, {format_names(small_centers)} has fewer than "
                f"{MIN_CELL_SIZE} training subjects."
            )
        acceleration = _run_in_process(fold, options, edges, ignore_progress).acceleration
        if not acceleration:
            raise TnflError(f"No center has {MIN_CELL_SIZE} subjects in a fold. Lower --folds.")
        tables += [table.assign(fold=fold_index + 1) for table in acceleration.values()]
    return dict(iter(pd.concat(tables).sort_values("sample_id").groupby("center")))
