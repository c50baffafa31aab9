"""Named arrays with a JSON header as safetensors bytes: the format of payloads and clocks.

Importing torch takes seconds and the feature statistics do not need it, so only
`deserialize_tensors` imports it.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

if TYPE_CHECKING:
    from torch import Tensor

type Arrays = dict[str, np.ndarray]
type Tensors = dict[str, Tensor]


def serialize_arrays(arrays: Mapping[str, np.ndarray], header: str = "") -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"tnfl": header})


def deserialize_arrays(data: bytes) -> Arrays:
    return safetensors.numpy.load(data)


def convert_to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Return NumPy arrays, which share memory with the tensors that are on the CPU."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def serialize_tensors(tensors: Mapping[str, Tensor], header: str = "") -> bytes:
    return serialize_arrays(convert_to_arrays(tensors), header)


def deserialize_tensors(data: bytes) -> Tensors:
    from safetensors.torch import load

    return load(data)


def read_header(data: bytes) -> str:
    """Return the header that was passed to `serialize_arrays`."""
    # safetensors reads metadata from files only. The first 8 bytes give the length of its JSON.
    length = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + length])["__metadata__"]["tnfl"]


def compute_checksum(arrays: Mapping[str, np.ndarray], header: str = "") -> bytes:
    """Return the SHA-256 of `header` and of each array's name, dtype, shape and values."""
    names = sorted(arrays)
    layout = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    digest = hashlib.sha256(json.dumps([header, layout]).encode())
    for name in names:
        digest.update(arrays[name].tobytes())
    return digest.digest()


def add_prefix[T](prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def select_prefix[T](prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """Return the entries whose names start with `prefix` and a dot, with both removed."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in values.items() if k.startswith(start)}
