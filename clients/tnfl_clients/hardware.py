"""torch's device, thread count and random seed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tnfl_strategies.protocol.configs import HardwareConfig
from tnfl_strategies.protocol.errors import TnflError


def resolve_device(hardware: HardwareConfig) -> torch.device:
    """Return the device to train on. "auto" selects the CPU."""
    if hardware.device != "cuda":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise TnflError("There is no CUDA device that torch can use. Pass --device cpu.")
    return torch.device("cuda")


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Set torch's thread count within the block. 0 leaves it unchanged."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def seed_torch(*parts: object) -> Iterator[None]:
    """Seed torch from `parts` within the block, and restore its random state afterwards."""
    # By default `fork_rng` initializes every GPU, even for a run on the CPU.
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7]))
        yield
