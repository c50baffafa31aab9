"""The epoch loop, with burn-in, early stopping and a snapshot of each model's best epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tnfl_dann.hyperparameters import DannHyperparameters
from tnfl_dann.model import DannDataset, DannModel
from tnfl_dann.networks import Affine

MAX_MONITORED_ROWS = 2048
CURVE_NAMES = ("task_loss", "adversary_loss", "distiller_loss", "validation_error")
"""The first columns of a history. The adversary's r² for each attribute follows."""


@dataclass(frozen=True)
class FoldModel:
    """The model of one fold and alpha at its best epoch, on the CPU.

    `layers` map features to the target, with a ReLU between them. `gates` (n_features,) is None
    without the filter. `latent` is (n_monitored_rows, n_latent), `error` is the validation MAE, and
    `history` is (n_epochs, n_curves).
    """

    alpha: float
    layers: list[Affine]
    gates: Tensor | None
    latent: Tensor
    error: float
    epoch: int
    history: Tensor


def select_monitored_rows(row_count: int) -> Tensor:
    """Return the indices of the rows that give batch statistics, validation errors and latents."""
    return torch.linspace(0, row_count - 1, min(row_count, MAX_MONITORED_ROWS)).round().long()


class Trainer:
    """Trains a `DannModel`. Each epoch reseeds torch, so that resuming changes no result.

    `history` is (n_folds, n_alphas, n_epochs, n_curves). `best` holds each model's best epoch:
    `weight.I` and `bias.I` of layer I, `latent`, `error`, `epoch` and, with the filter, `gates`.
    """

    def __init__(
        self,
        dataset: DannDataset,
        alphas: Sequence[float],
        has_filter: bool,
        config: DannHyperparameters,
        seed: int,
    ) -> None:
        torch.manual_seed(seed)
        self.model = DannModel(dataset, alphas, has_filter, config)
        self.dataset, self.alphas, self.config, self.seed = dataset, alphas, config, seed
        curve_count = len(CURVE_NAMES) + len(dataset.class_counts)
        self.history = dataset.target.new_zeros(
            len(dataset.train_masks), len(alphas), 0, curve_count
        )
        self.best: dict[str, Tensor] = {}
        self._rows = select_monitored_rows(len(dataset.target)).to(dataset.target.device)
        self._step: Callable[[], Tensor] | None = None

    @property
    def epoch_count(self) -> int:
        """The number of completed epochs."""
        return self.history.shape[2]

    @property
    def is_finished(self) -> bool:
        """Whether the last epoch is complete or every model has stopped early."""
        is_stopped = bool(self.best) and bool(self._get_stopped_mask(self.epoch_count).all())
        return self.epoch_count == self.config.epochs or is_stopped

    def train_epoch(self) -> None:
        """Train and validate one epoch. Raise `FloatingPointError` if a loss is not finite."""
        model, config = self.model, self.config
        self._step = self._step or (self._capture_step() if self.history.is_cuda else model.step)
        torch.manual_seed(self.seed + self.epoch_count + 1)
        model.rate_scale.fill_(1 - config.anneal_rates * self.epoch_count / config.epochs)
        losses = torch.stack([self._step() for _ in range(config.steps)]).mean(0)
        if not losses.isfinite().all():
            raise FloatingPointError
        layers, latent, prediction = model.export_layers(self._rows)
        masks = self.dataset.train_masks[:, None, self._rows]
        errors = (prediction - self.dataset.target[self._rows]).abs()
        error = (errors * ~masks).sum(2) / (~masks).sum(2)
        curves = torch.stack([*losses, error, *self._compute_attribute_r2(latent, masks)], 2)
        self.history = torch.cat([self.history, curves[:, :, None]], 2)

        current = {
            "latent": latent,
            "error": error,
            "epoch": torch.full_like(error, self.epoch_count),
        }
        current |= {"gates": model.filter.gates} if model.filter else {}
        for i, (weight, bias) in enumerate(layers):
            current |= {f"weight.{i}": weight, f"bias.{i}": bias}
        if not self.best or self.epoch_count <= config.burn_in:
            self.best = {name: tensor.detach().clone() for name, tensor in current.items()}
            return
        is_better = (error < self.best["error"]) & ~self._get_stopped_mask(self.epoch_count - 1)
        for name, tensor in current.items():
            self.best[name][is_better] = tensor.detach()[is_better]

    def export_models(self) -> list[FoldModel]:
        """Return each model at its best epoch, ordered by fold and then by alpha."""
        best, projection, gates = dict(self.best), self.model.projection, self.best.get("gates")
        if projection is not None:
            best["weight.0"] = best["weight.0"] @ projection[:, None].mT
        if gates is not None:
            best["weight.0"] = best["weight.0"] * (gates > self.config.filter_threshold)
        best = {name: tensor.cpu() for name, tensor in best.items()}
        depth = sum(name.startswith("weight.") for name in best)
        return [
            FoldModel(
                alpha,
                [(best[f"weight.{i}"][fold, j], best[f"bias.{i}"][fold, j]) for i in range(depth)],
                None if gates is None else best["gates"][fold, j, 0],
                best["latent"][fold, j].T,
                float(best["error"][fold, j]),
                epoch := int(best["epoch"][fold, j]),
                self.history[fold, j, : epoch + self.config.patience].cpu(),
            )
            for fold in range(len(self.history))
            for j, alpha in enumerate(self.alphas)
        ]

    def _get_stopped_mask(self, epoch_count: int) -> Tensor:
        return epoch_count - self.best["epoch"] >= self.config.patience

    @torch.no_grad()
    def _compute_attribute_r2(self, latent: Tensor, masks: Tensor) -> list[Tensor]:
        """Return each attribute's mean r² of class probability and indicator in training rows."""
        weights = (masks / masks.sum(2, keepdim=True))[:, :, None]
        pair = self.model.adversary(latent).exp().mT, self.dataset.one_hot[self._rows]
        probabilities, one_hot = (values - weights @ values for values in pair)
        variances = weights @ probabilities.square(), weights @ one_hot.square()
        r2 = (weights @ (probabilities * one_hot)) ** 2 / (variances[0] * variances[1])
        r2 = r2.nan_to_num(0, 0).masked_fill(variances[1] < 1e-9, torch.nan)[:, :, 0]
        return [head.nanmean(2) for head in r2.split(list(self.dataset.class_counts), 2)]

    def _capture_step(self) -> Callable[[], Tensor]:
        """Return the step as one CUDA graph, which replaces about a thousand kernel launches."""
        tensors = [parameter.data for parameter in self.model.parameters()]
        for optimizer in self.model.optimizers.values():
            tensors += [tensor for state in optimizer.state.values() for tensor in state]
        initial_values = [tensor.clone() for tensor in tensors]
        # CUDA's libraries must be initialized before a capture, so one step is run and reverted.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.model.step()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            losses = self.model.step()
        for tensor, value in zip(tensors, initial_values, strict=True):
            tensor.copy_(value)

        def replay_step() -> Tensor:
            graph.replay()
            return losses.clone()

        return replay_step
