"""One adversarial training step, for a grid of (n_folds, n_alphas) models at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tnfl_dann.adam import FusedAdam
from tnfl_dann.components import fit_components
from tnfl_dann.hyperparameters import DannHyperparameters
from tnfl_dann.networks import Adversary, Affine, Encoder, Regressor, StochasticFilter


@dataclass(frozen=True)
class DannDataset:
    """Training tensors, all on one device.

    Attributes
    ----------
    x : Tensor of shape (n_rows, n_features)
        The products with the features are computed in its dtype.
    target : Tensor of shape (n_rows,)
    one_hot : Tensor of shape (n_rows, sum(class_counts))
        The classes of all attributes. A row with a missing attribute has zeros in its columns.
    class_counts : sequence of int
        The number of classes of each attribute.
    train_masks : bool Tensor of shape (n_folds, n_rows)
        Each fold trains on its true rows, and validates on the others.
    """

    x: Tensor
    target: Tensor
    one_hot: Tensor
    class_counts: Sequence[int]
    train_masks: Tensor


class DannModel(nn.Module):
    """The networks and optimizers of one model for each fold of `dataset` and each of `alphas`."""

    def __init__(
        self,
        dataset: DannDataset,
        alphas: Sequence[float],
        has_filter: bool,
        config: DannHyperparameters,
    ) -> None:
        super().__init__()
        x, masks = dataset.x, dataset.train_masks
        grid = len(masks), len(alphas)
        self.dataset, self.config, self.alphas = dataset, config, dataset.target.new_tensor(alphas)
        self.target_mean, self.target_sd = float(dataset.target.mean()), float(dataset.target.std())
        self.target = (dataset.target - self.target_mean) / self.target_sd
        self.filter = StochasticFilter(grid, x.shape[1], config) if has_filter else None
        projection = noise_sd = None
        if component_count := min(config.components, x.shape[1], int(masks.sum(1).max())):
            fits = (fit_components(x[mask], self.target[mask], component_count) for mask in masks)
            projection, noise_sd, directions = map(torch.stack, zip(*fits, strict=True))
        self.projection = projection
        self.rate_scale = x.new_ones((), dtype=torch.float32)
        self.encoder = Encoder(grid, component_count or x.shape[1], config)
        self.regressor = Regressor(grid, config)
        self.adversary = Adversary(grid, dataset.class_counts, config)
        self.to(x.device)
        if component_count:
            self.encoder.align_first_layer(directions)
        self._noise_sd = None if noise_sd is None else noise_sd[:, None, None]
        self._cast_projection = None if projection is None else projection.to(x.dtype)
        self._scores = None if projection is None or has_filter else x.float() @ projection
        self._fold_indices = torch.arange(len(masks), device=x.device)[:, None]
        self._train_indices = masks.argsort(dim=1, descending=True, stable=True)
        self._train_counts = masks.sum(1, keepdim=True)

        groups = [(1.0, [*self.encoder.parameters(), *self.regressor.parameters()])]
        if self.filter:
            groups.append((config.filter_pace, [self.filter.gates]))
        self.optimizers = {
            "adversary": FusedAdam([(1.0, [*self.adversary.parameters()])]),
            "task": FusedAdam(groups),
        }
        if not config.share_moments:
            self.optimizers["encoder"] = FusedAdam(groups)

    def step(self) -> Tensor:
        """Train on one batch. Return the task, adversary and distiller losses (3, *grid)."""
        config = self.config
        draws = torch.rand(len(self._train_indices), config.batch, device=self.target.device)
        rows = self._train_indices.gather(1, (draws * self._train_counts).long())
        x = self.dataset.x[rows] if self._scores is None else self._scores[self._fold_indices, rows]
        x, target = x[:, None], self.target[rows][:, None]
        one_hot = self.dataset.one_hot[rows][:, None].mT

        def compute_cross_entropy(latent: Tensor) -> Tensor:
            return (self.adversary(latent) * one_hot).sum((2, 3)) / -config.batch

        noise: Tensor | float = 0.0
        if self._noise_sd is not None:
            noise = self._noise_sd * torch.randn_like(
                self._noise_sd.expand(-1, -1, config.batch, -1)
            )
        # The product with the components is most of the work, so a step computes it only once.
        projected = None
        if self.filter and self._cast_projection is not None:
            projected = self._project(self.filter(x), self._cast_projection)
            x = (projected.detach() + noise).requires_grad_()
        elif self._noise_sd is not None:
            x = x + noise
        masking = self.filter if self.filter and projected is None else nn.Identity()
        encoder_leaves = [*self.encoder.parameters(), *masking.parameters(), *[x] * x.requires_grad]

        # The encoder is constant during the adversary's updates, so they share one encoding.
        latent = self.encoder(masking(x).mT)
        for _ in range(config.adversary_updates):
            adversary_loss = compute_cross_entropy(latent.detach())
            adversary_loss.sum().backward()
            self._update("adversary", config.adversary_rate)
        for _ in range(config.encoder_updates):
            distiller_loss = self._penalize_gates() - self.alphas * compute_cross_entropy(latent)
            distiller_loss.sum().backward(inputs=encoder_leaves)
            self._update("task" if config.share_moments else "encoder", config.encoder_rate)
            latent = self.encoder(masking(x).mT)
        task_loss = (self.regressor(latent) - target).square().mean(2)
        weight = 1 if config.standardize_loss else self.target_sd**2
        loss = weight * task_loss + self.regressor.compute_penalty() + self._penalize_gates()
        loss.sum().backward()
        if projected is not None:
            projected.backward(x.grad)
        self._update("task", config.task_rate)
        return torch.stack([task_loss * self.target_sd**2, adversary_loss, distiller_loss]).detach()

    @torch.no_grad()
    def export_layers(self, rows: Tensor) -> tuple[list[Affine], Tensor, Tensor]:
        """Return the models as ReLU networks, and the latents and predictions of `rows`.

        The batch statistics are those of each fold's training rows among `rows`. If there is a
        `projection`, the first layer takes components as its input.
        """
        if self._scores is not None:
            h = self._scores[:, None, rows]
        else:
            h = self.dataset.x[rows].float()
            h = h * (self.filter.gates > self.filter.threshold) if self.filter else h
            h = h if self.projection is None else self._project(h, self.projection)
        masks = self.dataset.train_masks[:, None, rows, None]
        row_weights = masks / masks.sum(2, keepdim=True)
        layers, latent = self.encoder.export_layers(h.mT, row_weights, self._noise_sd)
        *hidden, (weight, bias) = *layers, *self.regressor.export_layers(self.encoder.output)
        output = weight * self.target_sd, bias * self.target_sd + self.target_mean
        return [*hidden, output], latent, self.regressor(latent) * self.target_sd + self.target_mean

    def _project(self, h: Tensor, projection: Tensor) -> Tensor:
        return (h.flatten(1, 2) @ projection).float().unflatten(1, (len(self.alphas), -1))

    def _penalize_gates(self) -> Tensor | float:
        return self.filter.compute_penalty() if self.filter else 0.0

    def _update(self, optimizer_name: str, learning_rate: float) -> None:
        self.optimizers[optimizer_name].step(self.rate_scale * learning_rate)
        if self.filter and optimizer_name != "adversary":
            self.filter.gates.data.clamp_(0, 1)
