"""A fake CUDA device: a flag on CPU storage, with CUDA's rules on mixing devices."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
CROSS_DEVICE_FUNCTIONS = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def get_storage(tensor):
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def is_on_gpu(tensor):
    return getattr(get_storage(tensor), "on_gpu", False)


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cuda", "cpu"))


class FakeCudaMode(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, arguments = function.__name__, tree_leaves((args, kwargs))
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        uses_gpu = any(map(is_on_gpu, tensors))
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs or {})
        if name == "__get__" and uses_gpu:
            overrides = {"device": CUDA, "is_cpu": False}
            if function.__self__.__name__ in overrides:
                return overrides[function.__self__.__name__]
        if uses_gpu and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become an array.")
        target = [torch.device(value) for value in arguments if is_device(value)]
        if name == "cpu" or name == "to":
            other_devices = [CUDA if is_on_gpu(value) else CPU for value in tensors[1:]]
            target = [CPU] if name == "cpu" else target + other_devices
        elif name in ("__getitem__", "__setitem__"):
            if uses_gpu and not is_on_gpu(tensors[0]):
                raise RuntimeError("A tensor on the CPU is indexed from the GPU.")
        elif name in CROSS_DEVICE_FUNCTIONS or name.startswith("new_"):
            uses_gpu = is_on_gpu(tensors[0])
        elif uses_gpu and any(value.dim() and not is_on_gpu(value) for value in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
        uses_gpu = target[0].type == "cuda" if target else uses_gpu
        args, kwargs = tree_map(
            lambda value: CPU if is_device(value) else value, (args, kwargs or {})
        )
        result = function(*args, **kwargs)
        if target and isinstance(result, torch.Tensor) and is_on_gpu(result) != uses_gpu:
            result = result.clone()
        self.calls += uses_gpu
        for value in tree_leaves(result) if uses_gpu else ():
            if isinstance(value, torch.Tensor):
                get_storage(value).on_gpu = True
        return result
