"""The DANN paper's training step in ordinary float32 modules: the baseline of `dann_steps`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def create_block(inputs: int, outputs: int, *extra_layers: nn.Module) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), *extra_layers
    )


class PlainDann(nn.Module):
    def __init__(self, gene_count: int, class_counts: Sequence[int], alpha: float) -> None:
        super().__init__()
        self.alpha, self.gates = alpha, nn.Parameter(torch.ones(gene_count))
        self.blocks = nn.Sequential(
            create_block(gene_count, 256),
            create_block(256, 256, nn.Dropout(0.2)),
            create_block(256, 106, nn.Dropout(0.2)),
        )
        self.bottleneck = nn.Sequential(create_block(106, 64), nn.Linear(64, 60))
        self.regressor = nn.Sequential(
            nn.Linear(60, 30), nn.ReLU(), nn.Linear(30, 15), nn.ReLU(), nn.Linear(15, 1)
        )
        self.trunk = nn.Sequential(
            create_block(60, 256, nn.Dropout(0.2)), create_block(256, 256, nn.Dropout(0.2))
        )
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, count))
            for count in class_counts
        )
        encoder = [self.gates, *self.blocks.parameters(), *self.bottleneck.parameters()]
        self.adversary_optimizer = torch.optim.Adam(
            [*self.trunk.parameters(), *self.heads.parameters()], 3e-4
        )
        self.encoder_optimizer = torch.optim.Adam(encoder, 2e-4)
        self.task_optimizer = torch.optim.Adam([*encoder, *self.regressor.parameters()], 1e-3)

    def encode(self, x: Tensor) -> Tensor:
        mask = torch.bernoulli(self.gates.detach()) + self.gates - self.gates.detach()
        h = self.blocks(x * mask)
        return self.bottleneck(h + 0.05 * torch.randn_like(h))

    def compute_cross_entropy(self, latent: Tensor, labels: Tensor) -> Tensor:
        h = self.trunk(latent)
        pairs = zip(self.heads, labels.T, strict=True)
        return sum(functional.cross_entropy(head(h), column) for head, column in pairs)

    def update(self, optimizer: torch.optim.Adam, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()
        self.gates.data.clamp_(0, 1)

    def step(self, x: Tensor, age: Tensor, labels: Tensor) -> None:
        def compute_penalty() -> Tensor:
            return 1e-2 * (self.gates.sum() - 3000).relu()

        rows = torch.randint(len(x), (64,), device=x.device)
        x, age, labels = x[rows], age[rows], labels[rows]
        for _ in range(5):
            with torch.no_grad():
                latent = self.encode(x)
            self.update(self.adversary_optimizer, self.compute_cross_entropy(latent, labels))
        for _ in range(2):
            self.update(
                self.encoder_optimizer,
                compute_penalty() - self.alpha * self.compute_cross_entropy(self.encode(x), labels),
            )
        error = functional.mse_loss(self.regressor(self.encode(x))[:, 0], age)
        decay = 1e-3 * sum(self.regressor[i].weight.square().sum() for i in (0, 2))
        self.update(self.task_optimizer, error + decay + compute_penalty())
