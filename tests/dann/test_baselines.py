"""The baselines, against closed forms and a planted linear signal."""

import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import r2_score

from tnfl_dann.baselines import GRIDS, predict_baseline


def create_problem(row_count, feature_count):
    rng = np.random.default_rng(0)
    x, new_x = rng.normal(size=(2, row_count, feature_count)).astype(np.float32)
    x -= x.mean(0)
    y = x[:, :3].sum(1) + rng.normal(0, 0.5, row_count)
    return x, y - y.mean(), new_x


@pytest.mark.parametrize("shape", [(30, 80), (80, 10)])
def test_linear_baselines_match_closed_forms(shape):
    x, y, new_x = create_problem(*shape)
    exact_x = x - x.mean(0, dtype=float)
    expected = new_x @ np.linalg.pinv(exact_x, rcond=1e-9) @ y
    assert GRIDS["linear"](x, y, new_x)[0] == pytest.approx(expected, abs=1e-4)
    gram = exact_x.T @ exact_x + 10 * (exact_x**2).sum() * np.eye(shape[1])
    expected = new_x @ np.linalg.solve(gram, exact_x.T @ y)
    assert GRIDS["ridge"](x, y, new_x)[-1] == pytest.approx(expected, abs=1e-6)
    expected = BayesianRidge().fit(exact_x, y).predict(new_x)
    assert GRIDS["bayesian-ridge"](x, y, new_x)[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["ridge", "elastic-net", "xgboost", "lightgbm"])
def test_tuned_baselines_learn_within_target_range(name):
    x, y, new_x = create_problem(300, 10)
    masks = np.arange(300) % 2 == np.arange(2)[:, None]
    prediction = predict_baseline(name, x, 50 + y, masks, new_x, (47, 53))
    assert r2_score(50 + new_x[:, :3].sum(1), prediction) > 0.7
    assert (prediction.min(), prediction.max()) == (47, 53)
