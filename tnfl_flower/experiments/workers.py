"""Parallel execution of trials on Ray."""

import logging
import math
import os
import site
import socket
import tempfile
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tnfl_clients.data.dataset import Dataset
from tnfl_flower.address import parse_address
from tnfl_flower.experiments.config import Scenario, WorkerConfig
from tnfl_flower.experiments.trial import Trial, TrialResult, run_trial
from tnfl_strategies.protocol.errors import TnflError

MAX_RETRIES = 3


def run_trials(
    trials: Sequence[Trial], datasets: Mapping[Scenario, Dataset], workers: WorkerConfig
) -> Generator[tuple[Trial, TrialResult]]:
    """Yield each result as it completes. A single worker runs in this process, without Ray."""
    process_count = min(workers.workers or os.process_cpu_count() or 1, len(trials))
    if not trials or (process_count == 1 and not workers.cluster):
        for trial in trials:
            yield trial, run_trial(trial, datasets[trial.key.scenario])
        return
    with _open_ray_session(workers.cluster, process_count) as ray:
        resources = ray.cluster_resources()
        concurrency = workers.workers or int(resources.get("CPU", 1))
        gpu_count = 0 if trials[0].device == "cpu" else resources.get("GPU", 0)
        # Without max_calls=0, Ray would start a new process for each task that has a GPU.
        task = ray.remote(
            num_gpus=gpu_count and 1 / math.ceil(concurrency / gpu_count),
            max_retries=MAX_RETRIES,
            max_calls=0,
        )(run_trial)
        dataset_refs = {scenario: ray.put(dataset) for scenario, dataset in datasets.items()}
        pending = list(reversed(trials))
        running: dict[Any, Trial] = {}
        while pending or running:
            while pending and len(running) < concurrency:
                trial = pending.pop()
                running[task.remote(trial, dataset_refs[trial.key.scenario])] = trial
            (finished,), _ = ray.wait(list(running))
            try:
                result = ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise TnflError(
                    f"A run failed repeatedly ({type(error).__name__}). Fewer --workers "
                    "need less memory. Finished runs are kept."
                ) from None
            yield running.pop(finished), result


@contextmanager
def _open_ray_session(address: str, cpu_count: int) -> Iterator[Any]:
    """Yield the initialized `ray` module. An existing session is reused and left running."""
    import ray

    if ray.is_initialized():
        yield ray
        return
    logging_options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    # Ray's sockets need a short path. Its logs and spilled objects are deleted with the directory.
    with tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None) as home:
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                if address:
                    _check_reachable(address)
                    ray.init(address, **logging_options)
                else:
                    with _restrict_to_loopback(home):
                        ray.init(
                            "local",
                            num_cpus=cpu_count,
                            include_dashboard=False,
                            _temp_dir=home,
                            **logging_options,
                        )
            yield ray
        finally:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail within seconds: Ray itself would retry for minutes."""
    try:
        socket.create_connection(parse_address(address), timeout=10).close()
    except OSError, ValueError, TnflError:
        raise TnflError(f"No Ray cluster answers at {address!r}. Give its HOST:PORT.") from None


@contextmanager
def _restrict_to_loopback(home: str) -> Iterator[None]:
    """Ray then listens on 127.0.0.1 only, and probes neither a DNS server nor cloud metadata."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    from ray._private import ray_constants

    previous_values = {name: os.environ.get(name) for name in variables}
    was_enabled = ray_constants.ENABLE_RAY_CLUSTER
    os.environ.update(variables)
    # This process read the last variable when it imported Ray.
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
