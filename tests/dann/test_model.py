"""The networks and the training step, against plain torch and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from benchmarks.plain_dann import PlainDann
from tests.support.dann_helpers import DEVICES, REQUIRES_CUDA, SHORT_SCHEDULE, create_dataset
from tnfl_dann.adam import FusedAdam
from tnfl_dann.components import fit_components
from tnfl_dann.hyperparameters import DEFAULT, PAPER
from tnfl_dann.model import DannModel
from tnfl_dann.networks import StochasticFilter
from tnfl_dann.trainer import Trainer


@pytest.mark.parametrize("device", DEVICES)
def test_paper_preset_matches_plain_transcription(device):
    dataset = create_dataset(device)
    model = DannModel(replace(dataset, train_masks=dataset.train_masks[:1]), [1], True, PAPER)
    plain = PlainDann(30, (2, 3), 1).to(device)
    with torch.no_grad():
        plain_blocks = [*plain.blocks, plain.bottleneck[0]]
        for block, plain_block in zip(model.encoder.blocks, plain_blocks, strict=True):
            plain_block[0].weight.copy_(block.dense.weight[0, 0])
            plain_block[1].eps = 1e-3
        layers = [model.encoder.output, *model.regressor.children()]
        for layer, linear in zip(layers, [plain.bottleneck[1], *plain.regressor[::2]], strict=True):
            linear.load_state_dict({"weight": layer.weight[0, 0], "bias": layer.bias[0, 0, :, 0]})
    for module in plain.modules():
        module.train(not isinstance(module, torch.nn.Dropout))
    rows = dataset.train_masks[0].nonzero()[:, 0]
    expected = plain.regressor(plain.bottleneck(plain.blocks(dataset.x[rows])))[:, 0]
    actual = (model.export_layers(rows)[2][0, 0] - model.target_mean) / model.target_sd
    torch.testing.assert_close(actual, expected.detach(), atol=1e-4, rtol=1e-3)


def test_step_has_five_adversary_two_encoder_and_one_task_update():
    model = DannModel(create_dataset(), [1], True, PAPER)
    model.step()
    step_counts = {
        name: {int(step) for *_, step in optimizer.state.values()} - {0}
        for name, optimizer in model.optimizers.items()
    }
    assert step_counts == {"adversary": {5}, "encoder": {2}, "task": {1}}


@pytest.mark.parametrize("device", DEVICES)
def test_fused_adam_matches_torch_optimizer(device):
    actual, expected = (torch.arange(5.0, device=device).requires_grad_() for _ in range(2))
    fused, reference = FusedAdam([(2.0, [actual])]), torch.optim.Adam([expected], 0.2, eps=1e-7)
    for _ in range(4):
        (actual.sin() + expected.sin()).sum().backward()
        fused.step(torch.tensor(0.1, device=device))
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(actual, expected)


def test_filter_passes_features_at_random_and_is_penalized_above_budget():
    layer = StochasticFilter((1, 2), 4000, PAPER)
    layer.gates.data[0, 0], layer.gates.data[0, 1] = 0.7, 0.9
    output = layer(torch.full((1, 1, 3, 4000), 2.0))
    assert output.round(decimals=4).unique().tolist() == [0, 2]
    assert output.mean((2, 3))[0].tolist() == pytest.approx([1.4, 1.8], abs=0.05)
    assert layer.compute_penalty()[0].tolist() == pytest.approx([0, 6], abs=1e-3)
    output.sum().backward()
    assert layer.gates.grad.unique().tolist() == [6]


@pytest.mark.parametrize("shape", [(40, 200), (200, 20)])
def test_initial_direction_matches_ridge_regression(shape):
    x = torch.randn(shape)
    target = x[:, :5].sum(1) + torch.randn(len(x))
    projection, noise_sd, direction = fit_components(x, target, 512)
    variance = (x @ projection).var(0, correction=0)
    assert (variance + noise_sd**2)[noise_sd > 0].numpy() == pytest.approx(1, abs=1e-3)
    penalty = len(x) * (noise_sd[0] / projection[:, 0].norm()) ** 2
    expected = Ridge(float(penalty)).fit(x.double(), target).coef_
    assert np.corrcoef(projection @ direction, expected)[0, 1] > 0.9999


@pytest.mark.parametrize("device", DEVICES)
def test_models_of_a_grid_are_independent(device):
    def train_models(second_alpha):
        config = replace(PAPER, **SHORT_SCHEDULE)
        trainer = Trainer(create_dataset(device), [0.5, second_alpha], True, config, seed=1)
        trainer.train_epoch()
        return trainer.export_models()

    weak, strong = train_models(0), train_models(50)
    assert weak[0].latent.equal(strong[0].latent)
    assert not weak[1].latent.equal(strong[1].latent)


@REQUIRES_CUDA
@pytest.mark.parametrize("config", [DEFAULT, PAPER], ids=["default", "paper"])
def test_cuda_graph_matches_eager_steps(config, monkeypatch):
    def compute_history():
        short_config = replace(config, **SHORT_SCHEDULE)
        trainer = Trainer(create_dataset("cuda"), [0, 1], True, short_config, seed=1)
        trainer.train_epoch()
        trainer.train_epoch()
        return trainer.history

    actual = compute_history()
    monkeypatch.setattr(Trainer, "_capture_step", lambda trainer: trainer.model.step)
    torch.testing.assert_close(actual, compute_history())
