"""Small datasets and the list of devices for the DANN's tests."""

import pytest
import torch

from tests.support.helpers import load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.splits import concatenate_centers
from tnfl_dann.model import DannDataset
from tnfl_flower.experiments.dann.config import DannConfig
from tnfl_flower.experiments.dann.training_set import TrainingSet

REQUIRES_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
DEVICES = ["cpu", pytest.param("cuda", marks=REQUIRES_CUDA)]
SHORT_SCHEDULE = {"steps": 3, "epochs": 6, "burn_in": 2, "patience": 2}


def create_dataset(device="cpu", row_count=60, feature_count=30):
    """Return two folds of rows whose target is linear in the first feature."""
    x = torch.randn(row_count, feature_count, generator=torch.Generator().manual_seed(0))
    one_hot = torch.cat([torch.eye(count)[torch.arange(row_count) % count] for count in (2, 3)], 1)
    masks = torch.arange(row_count) % 4 != torch.arange(2)[:, None]
    tensors = (tensor.to(device) for tensor in (x, 50 + 10 * x[:, 0], one_hot))
    return DannDataset(*tensors, (2, 3), masks.to(device))


def create_training_set(table, **options):
    config, dataset = DannConfig(**options), concatenate_centers(load_test_centers(table))
    return TrainingSet.from_dataset(dataset, DataConfig(), config), config
