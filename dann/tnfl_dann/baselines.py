"""Classical regression models, tuned on the same rows and inner folds as the DANN."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge, enet_path
from sklearn.pipeline import make_pipeline

from tnfl_dann.hyperparameters import BaselineName

RIDGE_PENALTIES = np.logspace(-6, 1, 15)
"""Multiples of the total sum of squares of the features."""
TREE_COUNTS, TREE_DEPTHS = (25, 50, 100, 200), (2, 4)
MAX_TREE_FEATURES = 2000


def predict_baseline(
    name: BaselineName,
    x: np.ndarray,
    target: np.ndarray,
    train_masks: np.ndarray,
    new_x: np.ndarray,
    target_range: tuple[float, float],
) -> np.ndarray:
    """Fit the baseline `name` to all rows of `x`, and return its predictions for `new_x`.

    Its hyperparameters have the least MAE over the folds of `train_masks` (n_folds, n_rows).
    Predictions are clipped to `target_range`.
    """

    def predict_grid(mask: np.ndarray, test_x: np.ndarray) -> np.ndarray:
        train_x, y = x[mask], target[mask]
        mean, sd = train_x.mean(0), y.std() or 1
        with warnings.catch_warnings(action="ignore"):
            predictions = GRIDS[name](train_x - mean, (y - y.mean()) / sd, test_x - mean)
        return (predictions * sd + y.mean()).clip(*target_range)

    predictions = predict_grid(np.ones(len(x), bool), new_x)
    if len(predictions) == 1:
        return predictions[0]
    errors = [np.abs(predict_grid(mask, x[~mask]) - target[~mask]).mean(1) for mask in train_masks]
    return predictions[np.mean(errors, 0).argmin()]


def _predict_linear(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    # `tol` drops the directions that hold only the rounding error of float32 inputs.
    return LinearRegression(tol=3e-5).fit(x.astype(float), y).predict(new_x)[None]


def _predict_ridge(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    # With one copy of `y` for each penalty, all of them share one Gram matrix.
    x, copies = x.astype(float), np.tile(y[:, None], len(RIDGE_PENALTIES))
    return Ridge(RIDGE_PENALTIES * (x**2).sum()).fit(x, copies).predict(new_x).T


def _predict_bayesian_ridge(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    # The rotation leaves an L2 penalty unchanged, and avoids a covariance of n_features² entries.
    pipeline = make_pipeline(PCA(min(len(x) - 1, x.shape[1]), svd_solver="full"), BayesianRidge())
    return pipeline.fit(x.astype(float), y).predict(new_x)[None]


def _predict_elastic_net(x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    x, y, predictions = np.asfortranarray(x), y.astype(x.dtype), []
    for ratio in (0.1, 0.5):
        alphas = np.abs(y @ x).max() / len(x) / ratio * np.logspace(-0.3, -2.5, 8)
        path = enet_path(x, y, l1_ratio=ratio, alphas=alphas, tol=1e-3, max_iter=300)
        predictions.append((new_x @ path[1]).T)
    return np.concatenate(predictions)


def _predict_trees(library: str, x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    # Most of the time would go into binning columns that no split uses.
    columns = np.argsort(-np.abs(y @ x) / (x.std(0) + 1e-9))[:MAX_TREE_FEATURES]
    x, new_x = x[:, columns], new_x[:, columns]
    options = {"learning_rate": 0.1, "colsample_bytree": 0.1, "max_bin": 32}
    options |= {"n_estimators": max(TREE_COUNTS), "n_jobs": torch.get_num_threads()}
    grid = product(TREE_DEPTHS, TREE_COUNTS)
    if library == "xgboost":
        from xgboost import XGBRegressor

        fits = {depth: XGBRegressor(max_depth=depth, **options).fit(x, y) for depth in TREE_DEPTHS}
        return np.array([fits[depth].predict(new_x, iteration_range=(0, n)) for depth, n in grid])
    from lightgbm import LGBMRegressor

    options |= {"min_child_samples": 5, "verbose": -1}
    fits = {depth: LGBMRegressor(max_depth=depth, **options).fit(x, y) for depth in TREE_DEPTHS}
    return np.array([fits[depth].predict(new_x, num_iteration=n) for depth, n in grid])


GRIDS: dict[BaselineName, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "mean": lambda x, y, new_x: np.zeros((1, len(new_x))),
    "linear": _predict_linear,
    "ridge": _predict_ridge,
    "elastic-net": _predict_elastic_net,
    "bayesian-ridge": _predict_bayesian_ridge,
    "xgboost": partial(_predict_trees, "xgboost"),
    "lightgbm": partial(_predict_trees, "lightgbm"),
}
"""Each maps centered `x`, standardized `y` and `new_x` to predictions (n_settings, n_new_rows)."""
