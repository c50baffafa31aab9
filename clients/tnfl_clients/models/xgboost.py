"""Gradient-boosted trees. Each site appends trees to those that it receives."""

from collections.abc import Iterator

import numpy as np
import torch
import xgboost
from torch import Tensor

from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor, WeightedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.hyperparameters import Hyperparameters, ModelConfig

TREES_PER_EPOCH = 10
GRID_STEP, GRID_LIMIT = 0.125, 4.0


class BoostedTrees(Backbone):
    def __init__(self, input_count: int, target_mean: float, target_sd: float) -> None:
        super().__init__(target_mean, target_sd)
        self.booster = xgboost.Booster({"num_feature": input_count, "base_score": 0})

    def forward(self, projection: Tensor) -> Tensor:
        self.booster.set_param({"nthread": torch.get_num_threads()})
        predicted = self.booster.inplace_predict(_quantize_inputs(projection))
        return torch.from_numpy(predicted).to(projection)

    def iter_epochs(
        self, data: WeightedDataset, hyperparameters: Hyperparameters, policy: DisclosurePolicy
    ) -> Iterator[None]:
        matrix = xgboost.DMatrix(
            _quantize_inputs(data.inputs),
            ((data.target - self.target_mean) / self.target_sd).cpu().numpy(),
            weight=data.weights.cpu().numpy(),
            nthread=torch.get_num_threads(),
        )
        self.booster.set_param(
            {
                "max_depth": hyperparameters.xgboost_depth,
                "learning_rate": hyperparameters.xgboost_learning_rate,
                "colsample_bytree": hyperparameters.xgboost_columns,
                "min_child_weight": policy.min_cell_size,
                "seed": int(torch.randint(2**31, ())),
                "seed_per_iteration": True,
                "nthread": torch.get_num_threads(),
            }
        )
        while True:
            for _ in range(TREES_PER_EPOCH):
                self.booster.update(matrix, self.booster.num_boosted_rounds())
            yield

    def get_extra_state(self) -> Tensor:
        """Return the trees in XGBoost's UBJSON format, which contains no code."""
        return torch.frombuffer(self.booster.save_raw("ubj"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.booster = xgboost.Booster(model_file=bytearray(state.cpu().numpy()))


def _quantize_inputs(inputs: Tensor) -> np.ndarray:
    """Round to a grid, because split thresholds would otherwise be values of training rows."""
    return inputs.float().clamp(-GRID_LIMIT, GRID_LIMIT).div_(GRID_STEP).round_().cpu().numpy()


def build_model(config: ModelConfig, preprocessor: Preprocessor) -> BoostedTrees:
    schema = preprocessor.schema
    return BoostedTrees(schema.input_count, schema.target_mean, schema.target_sd)
