"""Site processes of a loopback deployment. One launcher forks them, so torch is imported once."""

import gc
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import batched
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tnfl_clients.data.disk_matrix import DiskBackedMatrix
from tnfl_clients.data.loading import load_centers
from tnfl_clients.data.splits import SiteDataset
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

# A site that loads a whole methylation array needs gigabytes while it starts.
MAX_CONCURRENT_STARTS = 2


@contextmanager
def launch_site_processes() -> Iterator[Callable[[Sequence[Path]], None]]:
    """Yield a function that starts one node for each site directory, and waits until all are ready.

    The nodes exit when the launcher's standard input closes, even if this process is killed.
    """
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as launcher:

        def start_sites(directories: Sequence[Path]) -> None:
            assert launcher.stdout
            print(json.dumps([*map(str, directories)]), file=launcher.stdin, flush=True)
            if (status := launcher.stdout.readline().strip()) != "ready":
                raise TnflError(f"A site did not start. {status}")

        yield start_sites


def _run_site(path: Path, center: SiteDataset | None, status_pipe: Connection) -> None:
    """Run a node. Send "" to `status_pipe` when it is ready, or else its error."""
    from tnfl_flower.deployment.site.node import run_node

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    def report_readiness(line: str) -> None:
        if line.startswith("Ready"):
            status_pipe.send("")

    threading.Thread(target=exit_with_parent, daemon=True).start()
    _suppress_warnings()
    try:
        run_node(SiteStore(path), report_readiness, center)
    except TnflError as error:
        status_pipe.send(" ".join(str(error).split()))


def _start_site(path: Path, center: SiteDataset | None) -> Connection:
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    reader, writer = context.Pipe(duplex=False)
    context.Process(target=_run_site, args=(path, center, writer), daemon=True).start()
    writer.close()
    return reader


def _suppress_warnings() -> None:
    """`rehearse` has already shown the warnings about the data."""
    logging.getLogger("tnfl").setLevel(logging.ERROR)


def _load_shared_table(paths: list[Path]) -> list[SiteDataset | None]:
    """Return each site's data if all sites use one table, which each would otherwise load whole."""
    sites = [SiteStore(path) for path in paths]
    settings, centers = sites[0].settings, []
    sources = {(site.settings.data, site.policy.limit) for site in sites}
    if sources == {(settings.data, MIN_CELL_SIZE)} and len(sites) > 1:
        seed = sites[0].validate_plan(sites[0].read_approval().plan).settings.seed
        centers = load_centers(settings.data, settings.data_config, seed, settings.samples)
    # Forked processes would share the file offset of a disk-backed matrix.
    in_memory = {
        center.name: center
        for center in centers
        if not isinstance(center.dataset.values, DiskBackedMatrix)
    }
    return [in_memory.get(site.name) for site in sites]


def _run_launcher() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Imported before the fork, so that the sites share them.
    gc.disable()
    import_module("httpcore")
    import_module("tnfl_flower.deployment.site.node")
    gc.freeze()
    gc.enable()
    if not (line := sys.stdin.readline()):
        return
    _suppress_warnings()
    paths = [*map(Path, json.loads(line))]
    sites = zip(paths, _load_shared_table(paths), strict=True)
    for batch in batched(sites, MAX_CONCURRENT_STARTS, strict=False):
        for status_pipe in [_start_site(path, center) for path, center in batch]:
            if error := status_pipe.recv():
                print(error, flush=True)
                return
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run_launcher()
