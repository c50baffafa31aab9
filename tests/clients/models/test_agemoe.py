"""AgeMoE (equations 7-18), against worked examples and torch's layers."""

from math import exp, log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, tensor

from tnfl_clients.models.agemoe import (
    AgeMoE,
    Experts,
    Mixture,
    OneTokenEncoder,
    compute_routing_loss,
)
from tnfl_clients.models.backbone import compute_squared_error
from tnfl_clients.preprocessing.preprocessor import WeightedDataset
from tnfl_strategies.protocol.hyperparameters import (
    Hyperparameters,
    LayerSizes,
)

TINY = LayerSizes(width=2, transformer_heads=1, experts=2, expert_width=3, feedforward=4, dropout=0)
ROUTING = tensor([[0.5, 0.5], [0.8, 0.2], [0.2, 0.8]])
AGES = tensor([40.0, 42.0, 46.0])
# Nearest in age: 40 and 42 for each other, 42 for 46. Symmetric KL: 0.3 ln 4, and 1.2 ln 4.
ROUTING_LOSS = (2 * exp(-1) * 0.3 * log(4) + exp(-2) * 1.2 * log(4)) / 3


def build_tiny_agemoe(levels=()):
    return AgeMoE(TINY, torch.ones(2, dtype=torch.bool), levels, 50, 10, has_linear_path=False)


@torch.no_grad()
def test_equation_7_to_9_average_the_numeric_and_categorical_embeddings():
    clock, recorded = build_tiny_agemoe([2, 2]), []
    clock.project.weight.copy_(tensor([[1.0, 2], [0, 1]]))
    clock.project.bias.copy_(tensor([1.0, 0]))
    clock.embeddings.copy_(tensor([[3.0, 0], [9, 9], [9, 9], [0, 4]]))
    clock.position.copy_(tensor([10.0, 20]))
    clock.encoder.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[0]))
    clock.predict(tensor([[1.0, 2, 1, 0, 0, 1]]))
    assert recorded[0].tolist() == [[(6 + 3 + 0) / 3 + 10, (2 + 0 + 4) / 3 + 20]]


@torch.no_grad()
@pytest.mark.parametrize("heads", [1, 4])
def test_equation_10_is_torchs_encoder_layer_on_one_token(heads):
    reference = nn.TransformerEncoderLayer(8, heads, 16, batch_first=True).eval()
    actual = OneTokenEncoder(LayerSizes(width=8, heads=heads, feedforward=16)).eval()
    attention = reference.self_attn
    attention.in_proj_bias.normal_()
    actual.value.weight.copy_(attention.in_proj_weight[16:])
    actual.value.bias.copy_(attention.in_proj_bias[16:])
    actual.output, actual.linear1, actual.linear2 = (
        attention.out_proj,
        reference.linear1,
        reference.linear2,
    )
    h = torch.randn(5, 8)
    torch.testing.assert_close(actual(h), reference(h[:, None])[:, 0])


def test_equation_12_gives_each_expert_its_own_two_layers():
    experts, h = Experts(TINY), torch.randn(5, 2)
    hidden = nn.functional.gelu(experts.hidden(h))
    separate = [hidden[:, 3 * e : 3 * e + 3] @ experts.output.weight[e] for e in range(2)]
    torch.testing.assert_close(experts(h), torch.stack(separate, 1) + experts.output.bias)


def test_equation_11_and_13_mix_the_experts_by_a_softmax():
    mixture = build_tiny_agemoe().build_mixture(tensor([[0, log(3), -1, 1]]))
    assert mixture.log_weights.exp()[0].tolist() == pytest.approx([0.25, 0.75])
    assert mixture.prediction.item() == pytest.approx(0.25 * 40 + 0.75 * 60)


def test_equation_14_is_the_mean_squared_error():
    assert (
        compute_squared_error(AGES + tensor([1, -2, 2]), WeightedDataset(None, AGES, torch.ones(3)))
        == 3
    )


def test_equation_15_to_17_by_hand():
    assert compute_routing_loss(ROUTING.log(), AGES, 1, tau=2).item() == pytest.approx(ROUTING_LOSS)


@given(st.integers(2, 30), st.integers(1, 8))
def test_equation_16_finds_the_neighbours_of_the_full_matrix(rows, neighbor_count):
    torch.manual_seed(rows)
    age, weights = torch.rand(rows).double() * 9, torch.randn(rows, 3).double().softmax(1)
    gaps = (age[:, None] - age).abs().fill_diagonal_(torch.inf)
    one_way = (weights[:, None] * (weights[:, None] / weights).log()).sum(2)
    nearest = gaps.argsort(1)[:, : min(neighbor_count, rows - 1)]
    expected = ((-gaps / 2).exp() * (one_way + one_way.T)).gather(1, nearest).mean()
    torch.testing.assert_close(
        compute_routing_loss(weights.log(), age, neighbor_count, 2), expected
    )


def test_equation_18_adds_the_weighted_routing_loss():
    clock = build_tiny_agemoe()
    clock.forward = lambda *_: Mixture(ROUTING.log(), (AGES + 2)[:, None].expand(3, 2))
    hyperparameters = Hyperparameters(routing_neighbours=1, routing_tau=2, routing_lambda=5)
    loss = clock.compute_loss(
        WeightedDataset(torch.zeros(3, 2), AGES, torch.ones(3)), hyperparameters
    )
    assert loss.item() == pytest.approx(4 + 5 * ROUTING_LOSS, rel=1e-5)
