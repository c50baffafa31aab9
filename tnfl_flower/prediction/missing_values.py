"""The signal that a clock loses to missing features, and the widening of its intervals."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.dataset import Dataset

DRAW_COUNT = 6
NORMAL_QUANTILE_95 = 1.645
MAX_CORRECTED_LOSS = 0.7


def get_missing_mask(model: ClockModel, dataset: Dataset) -> Tensor:
    """Return a mask of shape (n_rows, n_features), without features that training sites lacked."""
    is_missing = np.isnan(dataset.select_features(model.preprocessor.schema.features))
    return torch.from_numpy(is_missing) & ~model.preprocessor.tensors["partial"]


def compute_signal_loss(model: ClockModel, is_missing: Tensor, centers: np.ndarray) -> np.ndarray:
    """Return each row's relative loss of contrast between a typical high and low target."""
    trend = model.preprocessor.tensors["trend"].double()

    def compute_contrast(features: Tensor) -> np.ndarray:
        inputs = pad(features, (0, model.preprocessor.schema.input_count - len(trend)))
        high, low = (model.predict_from_inputs(x, centers) for x in (inputs, -inputs))
        return high - low

    full = compute_contrast(trend.expand(is_missing.shape))
    loss = full - compute_contrast(trend * ~is_missing)
    return np.divide(loss, full, np.zeros(len(loss)), where=full != 0)


def compute_intervals(
    model: ClockModel, dataset: Dataset, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the calibrated bounds, widened by the possible effect of the missing values."""
    lower, upper = model.compute_interval(predicted)
    for block in model.list_row_blocks(len(dataset)):
        is_missing = get_missing_mask(model, dataset[block])
        is_incomplete = is_missing.any(1).numpy() & np.isfinite(lower[block])
        if len(rows := block.start + np.flatnonzero(is_incomplete)):
            point = predicted[rows]
            shift, sd = _simulate_imputation(model, dataset[rows], is_missing[is_incomplete], point)
            margin = NORMAL_QUANTILE_95 * sd
            lower[rows] = point + shift.clip(max=0) - np.hypot(point - lower[rows], margin)
            upper[rows] = point + shift.clip(min=0) + np.hypot(upper[rows] - point, margin)
    return model.preprocessor.schema.clip_to_valid_range(lower), upper


def _simulate_imputation(
    model: ClockModel, dataset: Dataset, is_missing: Tensor, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and SD of the change when missing values are drawn given the prediction."""
    schema, centers = model.preprocessor.schema, dataset.get_metadata_column("center")
    trend = model.preprocessor.tensors["trend"].double()
    retained = 1 - compute_signal_loss(model, is_missing, centers).clip(0, MAX_CORRECTED_LOSS)
    target = torch.from_numpy((predicted - schema.target_mean) / schema.target_sd / retained)
    inputs = model.preprocessor.transform(dataset).double()
    # All rows share the draws, so that a row's interval does not depend on the other rows.
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(DRAW_COUNT, len(trend))))

    def predict_imputed(draw: Tensor | float) -> np.ndarray:
        values = is_missing * (target[:, None] * trend + draw * (1 - trend**2).clamp(min=0).sqrt())
        padded = pad(values, (0, schema.input_count - len(trend)))
        return model.predict_from_inputs(inputs + padded, centers)

    expected = predict_imputed(0)
    sd = np.mean([(predict_imputed(draw) - expected) ** 2 for draw in noise], 0) ** 0.5
    # The retained signal is rescaled to the target's range, and so is its noise.
    return expected - predicted, sd / retained
