"""Run a command against a Ray cluster of two nodes, and kill one after three runs.

Started by test_ray.py in a network namespace of its own: RUNS_FILE COMMAND...
"""

import fcntl
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

SET_FLAGS, UP = 0x8914, 1
with socket.socket() as handle:
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))

store_path, command = Path(sys.argv[1]), sys.argv[2:]
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    second = cluster.add_node(num_cpus=1)
    with subprocess.Popen([*command, "--cluster", cluster.address]) as sweep:
        while not store_path.exists() or store_path.read_bytes().count(b"\n") < 4:
            assert sweep.poll() is None
            time.sleep(0.05)
        cluster.remove_node(second, allow_graceful=False)
        print("killed after", store_path.read_bytes().count(b"\n") - 1)
finally:
    cluster.shutdown()
sys.exit(sweep.returncode)
