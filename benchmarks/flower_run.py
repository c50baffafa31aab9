"""`flwr run .` on a private SuperLink, with every outside connection of Flower and Ray off."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).parents[1]
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class Flower:
    environment: dict[str, str]
    working_directory: Path

    def run(self, nodes: int | None = None, **config: object) -> tuple[str, str]:
        """The run's final status and its details. `flwr run` itself exits 0 either way."""
        arguments = ["run", str(PROJECT)]
        if config:
            arguments += [
                "-c",
                " ".join(f"{k}={json.dumps(v, default=str)}" for k, v in config.items()),
            ]
        if nodes:
            arguments += ["--federation-config", f"num-supernodes={nodes}"]
        run_id = re.findall(r"started run (\d+)", self._run_cli(*arguments, "--stream"))[0]
        run = json.loads(self._run_cli("ls", "--run-id", run_id, "--format", "json"))["runs"][0]
        return run["status"], run["status-details"]

    def _run_cli(self, *arguments: str) -> str:
        command = ["flwr", *arguments]
        return subprocess.check_output(
            command, env=self.environment, stderr=subprocess.STDOUT, text=True, timeout=1800
        )


@contextmanager
def private_flower(supernodes: int = 0) -> Iterator[Flower]:
    """A simulation or, with `supernodes`, a stock deployment on loopback without TLS."""
    port = _find_free_port()
    with tempfile.TemporaryDirectory() as home, ExitStack() as running:
        # With this file in HOME, Ray does not ask cloud metadata services where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"} | OFFLINE
        environment |= {
            "HOME": home,
            "FLWR_HOME": f"{home}/flwr",
            "RAY_TMPDIR": home,
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": port,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

        def start_process(*command: str) -> None:
            quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            process = subprocess.Popen([*command, "--insecure"], cwd=home, env=environment, **quiet)
            running.callback(running.enter_context(process).terminate)

        start_process("flower-superlink", "--port", port, *["--simulation"] * (not supernodes))
        _wait_until_ready(port)
        for node in range(supernodes):
            config = f"--node-config=partition-id={node} num-partitions={supernodes}"
            start_process(
                "flower-supernode",
                f"--superlink=127.0.0.1:{port}",
                "--port",
                _find_free_port(),
                config,
            )
        yield Flower(environment, Path(home))


def _find_free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def _wait_until_ready(port: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        try:
            direct.open(f"http://127.0.0.1:{port}/health", timeout=1).close()
            return
        except OSError:
            time.sleep(0.2)
    raise TimeoutError("The SuperLink did not start.")
