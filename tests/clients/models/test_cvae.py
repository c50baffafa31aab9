"""The CVAE (equations 19-21), against a worked example and autograd."""

from math import log

import pytest
import torch
from torch import tensor

from tnfl_clients.models.cvae import Cvae
from tnfl_strategies.protocol.hyperparameters import (
    Hyperparameters,
)


@torch.no_grad()
def test_equation_19_to_21_by_hand():
    cvae = Cvae(2, (20, 80), Hyperparameters(cvae_latent=1, cvae_beta=2))
    for layer, bias in ((cvae.encoder_output, [1, log(4)]), (cvae.decoder_output, [1.0, 1.0])):
        layer.weight.zero_()
        layer.bias.copy_(tensor(bias))
    loss = cvae.compute_loss(tensor([[3.0, 0]]), tensor([50.0]), torch.zeros(1, 1))
    assert loss.item() == pytest.approx(2**2 + 1**2 + 2 * (1 + 4 - 1 - log(4)) / 2)


def test_cvae_analytic_gradient_matches_autograd():
    cvae = Cvae(6, (20, 80), Hyperparameters(cvae_beta=3))
    batch = torch.randn(9, 6), 20 + 60 * torch.rand(9), torch.randn(9, 32)
    expected = torch.autograd.grad(cvae.compute_loss(*batch).sum(), list(cvae.parameters()))
    cvae.backward(*batch, weight=2)
    torch.testing.assert_close([p.grad for p in cvae.parameters()], list(expected))
