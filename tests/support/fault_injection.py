"""Run a deployment whose processes are killed repeatedly, and print the location of each kill.

Usage: fault_injection.py ROOT SEED. Each process gets SIGKILL at a random one of its next events.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch

from tnfl_clients.operations.hops import HopHandler
from tnfl_flower._flower.superlink import EmbeddedSuperLink
from tnfl_flower._flower.supernode import FleetHttpClient
from tnfl_flower.deployment.coordinator.runner import run_plan
from tnfl_flower.deployment.coordinator.store import CoordinatorStore
from tnfl_flower.deployment.site import node
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_strategies.protocol.progress import ignore_progress

EVENTS = {
    "before a rename": (Path, "replace"),
    "in a write": (os, "fsync"),
    "in a hop": (HopHandler, "handle"),
    "in an upload": (FleetHttpClient, "PushObject"),
    "before the SuperLink sends": (EmbeddedSuperLink, "send_message"),
    "as the SuperLink receives a reply": (EmbeddedSuperLink, "store_object"),
    "before the ServerApp stores a reply": (EmbeddedSuperLink, "delete_message"),
}


def run_until_killed(directory, remaining_event_count):
    """Run the party in `directory`. With a negative `remaining_event_count` it is not killed."""

    def instrument(event_name, function):
        def call_or_kill(*arguments, **options):
            nonlocal remaining_event_count
            if (remaining_event_count := remaining_event_count - 1) == 0:
                if event_name == "in a write":
                    os.ftruncate(arguments[0], os.fstat(arguments[0]).st_size - 7)
                # One write, so that the lines of two processes cannot interleave.
                role = directory.name.partition("-")[0]
                os.write(1, json.dumps([role, event_name]).encode() + b"\n")
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return call_or_kill

    for event_name, (owner, attribute) in EVENTS.items():
        setattr(owner, attribute, instrument(event_name, getattr(owner, attribute)))
    if directory.name == "coordinator":
        out = directory.parent / "out"
        run_plan(CoordinatorStore(directory), out, {}, ignore_progress, resume=True)
    else:
        node.run_node(SiteStore(directory), ignore_progress)


def supervise_processes(root, generator):
    """Restart each killed process until the coordinator finishes."""
    coordinator, context = root / "coordinator", multiprocessing.get_context("fork")
    remaining_kills = {coordinator: 12} | dict.fromkeys(root.glob("site-*"), 8)
    processes = {}
    while not processes or processes[coordinator].exitcode != 0:
        for directory in remaining_kills:
            if directory not in processes or processes[directory].exitcode == -signal.SIGKILL:
                remaining_kills[directory] -= 1
                event_count = generator.randint(1, 12) if remaining_kills[directory] >= 0 else -1
                processes[directory] = context.Process(
                    target=run_until_killed, args=(directory, event_count), daemon=True
                )
                processes[directory].start()
            assert processes[directory].exitcode in (None, 0, -signal.SIGKILL)
        time.sleep(0.02)


if __name__ == "__main__":
    torch.set_num_threads(1)
    node.MAX_RETRY_SECONDS = 0.2
    supervise_processes(Path(sys.argv[1]), random.Random(sys.argv[2]))
