"""The ClientApp of `flwr run`: each simulated node is one center of the run's table."""

import json
from functools import lru_cache

import pandas as pd
from flwr.app import Context

from tnfl_clients.app import build_client_app
from tnfl_clients.data.loading import load_centers
from tnfl_clients.site import Site
from tnfl_flower.options import FlowerRunPaths, RunOptions
from tnfl_flower.output import get_private_directory, to_escaped_csv, write_files
from tnfl_flower.simulated import simulate
from tnfl_flower.training.center_files import get_center_filename, validate_center_files
from tnfl_flower.trust_file import read_trust
from tnfl_strategies.protocol.errors import TnflError

SIMULATED_SUBJECTS_PER_SITE = 400


@lru_cache(maxsize=1)
def _load_sites(run_id: int, run_config_json: str, node_count: int) -> list[Site]:
    """One worker process serves many nodes, so the sites are cached for the run."""
    run_config = json.loads(run_config_json)
    paths = FlowerRunPaths.from_options(run_config)
    options = RunOptions.from_options(run_config, bool(paths.trust))
    data = paths.data or simulate(node_count, SIMULATED_SUBJECTS_PER_SITE * node_count)
    centers = load_centers(data, options.data, options.training.seed, paths.samples or None)
    if len(centers) != node_count:
        raise TnflError(
            f"The data have {len(centers)} centers, but the simulation has {node_count} nodes. Add "
            f"this to `flwr run`: --federation-config 'num-supernodes={len(centers)}'"
        )
    output_directory = paths.get_output_directory(run_id)

    def write_accelerations(center: str, table: pd.DataFrame) -> None:
        validate_center_files(output_directory, [center], paths.overwrite)
        files = {get_center_filename(center): to_escaped_csv(table)}
        write_files(get_private_directory(output_directory), files, paths.overwrite, True)

    edges = read_trust(paths.trust or None)
    return Site.create_all(centers, edges, options.hardware, write_local_output=write_accelerations)


def _get_site(context: Context) -> Site:
    node_count = int(context.node_config["num-partitions"])
    sites = _load_sites(context.run_id, json.dumps(dict(context.run_config)), node_count)
    return sites[int(context.node_config["partition-id"])]


app = build_client_app(_get_site)
