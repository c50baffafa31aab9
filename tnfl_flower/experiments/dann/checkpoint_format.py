"""Format 1 of DANN checkpoints: the file name and the tensor names. Frozen.

Every string here is stored or hashed in checkpoints of release 0.1.0. If an attribute of the live
classes is renamed, change the attribute's name here and never its stored spelling.
"""

import hashlib

import torch
from torch import Tensor

from tnfl_dann.trainer import Trainer

FORMAT_VERSION = 1
_HASHED_FIELDS = (
    "hidden latent regressor components opening dropout noise l2 trunk_width trunk_depth "
    "head_width batch steps epochs burn_in patience adversary_updates encoder_updates "
    "adversary_rate encoder_rate task_rate filter_pace filter_penalty filter_budget filter_share "
    "filter_threshold annealed scaled_ages shared_moments"
)
_RENAMED_FIELDS = {
    "annealed": "anneal_rates",
    "scaled_ages": "standardize_loss",
    "shared_moments": "share_moments",
}


def compute_file_name(trainer: Trainer) -> str:
    """Return a name that depends on all inputs of `trainer`, so that changed ones never resume."""
    dataset, has_filter = trainer.dataset, trainer.model.filter is not None
    fields = ", ".join(
        f"{name}={getattr(trainer.config, _RENAMED_FIELDS.get(name, name))!r}"
        for name in _HASHED_FIELDS.split()
    )
    settings = f"{trainer.alphas!r}, {has_filter}, {trainer.seed}, {dataset.x.device.type!r}"
    digest = hashlib.sha256(f"(Recipe({fields}), {settings})".encode())
    for tensor in (dataset.x, dataset.target, dataset.one_hot, dataset.train_masks):
        digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
    return f"{digest.hexdigest()[:32]}.safetensors"


def export_tensors(trainer: Trainer) -> dict[str, Tensor]:
    """Return the state of `trainer` by stored name. A finished one needs no weights or moments."""
    names = _map_best_names(trainer)
    tensors = {names[name]: tensor for name, tensor in trainer.best.items()}
    tensors["history"] = trainer.history
    return tensors if trainer.is_finished else tensors | _get_trained_tensors(trainer)


def import_tensors(trainer: Trainer, tensors: dict[str, Tensor]) -> None:
    """Load the result of `export_tensors` into `trainer`."""
    device, names = trainer.history.device, _map_best_names(trainer)
    trainer.best = {name: tensors[stored_name].to(device) for name, stored_name in names.items()}
    trainer.history = tensors["history"].to(device)
    if not trainer.is_finished:
        for name, tensor in _get_trained_tensors(trainer).items():
            tensor.copy_(tensors[name])


def _map_best_names(trainer: Trainer) -> dict[str, str]:
    """Return the stored name of each key of `Trainer.best`."""
    names = {"latent": "best/latent", "error": "best/error", "epoch": "best/epoch"}
    for i in range(len(trainer.config.hidden) + 3):
        names |= {f"weight.{i}": f"best/{i}.0", f"bias.{i}": f"best/{i}.1"}
    return names | ({"gates": "best/gates"} if trainer.model.filter else {})


def _get_trained_tensors(trainer: Trainer) -> dict[str, Tensor]:
    """Return the parameters and Adam states, not copied. Both follow the order of registration."""
    model, config = trainer.model, trainer.config
    block, dense = ("gain", "dense.weight", "dense.bias"), ("weight", "bias")
    modules = {
        "filter": ("gates",) if model.filter else (),
        **{f"encoder.blocks.{i}": block for i in range(len(config.hidden))},
        "encoder.output": dense,
        **{f"regressor.{layer}": dense for layer in ("first", "second", "output")},
        **{f"adversary.trunk.{i}": block for i in range(config.trunk_depth)},
        **{f"adversary.{layer}": dense for layer in ("hidden", "output")},
    }
    names = [f"game/{module}.{name}" for module, leaves in modules.items() for name in leaves]
    tensors = dict(zip(names, model.state_dict().values(), strict=True))
    for name in ("adversary", "task") if config.share_moments else ("adversary", "task", "encoder"):
        for i, state in enumerate(model.optimizers[name].state.values()):
            keys = (f"{name}/{i}/{key}" for key in ("exp_avg", "exp_avg_sq", "step"))
            tensors |= zip(keys, state, strict=True)
    return tensors
