"""Inner folds, the exported clock, and the statistics of the result tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import r2_score

from tests.support.dann_helpers import DEVICES, SHORT_SCHEDULE, create_training_set
from tnfl_flower.experiments.dann.checkpoints import CheckpointStore
from tnfl_flower.experiments.dann.config import DannConfig
from tnfl_flower.experiments.dann.diagnostics import score_probe
from tnfl_flower.experiments.dann.evaluate import score_groups, summarize_scores
from tnfl_flower.experiments.dann.fitting import fit_dann
from tnfl_flower.experiments.dann.intervene import compute_welch_p_value


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_exported_clock_reproduces_validation_error(table, preset, device):
    overrides = SHORT_SCHEDULE | {"filter_budget": 8, "filter_pace": 90, "filter_penalty": 1}
    options = {"preset": preset, "alpha": 1, "filter": "with", "inner_folds": 2}
    training_set, config = create_training_set(table, overrides=overrides, **options)
    search = fit_dann(training_set, config, torch.device(device), CheckpointStore())
    features = pd.Index(training_set.preprocessor.schema.features)
    for mask, model in zip(search.train_masks, search.final_models, strict=True):
        clock = search.build_clock([model])
        columns = features.get_indexer(clock.preprocessor.schema.features)
        (ensemble := clock.models[""]).target_range = (-1e9, 1e9)
        errors = np.abs(
            np.asarray(ensemble.predict(training_set.x[:, columns])) - training_set.target
        )
        assert errors[~mask].mean() == pytest.approx(model.error, 1e-2)
        assert len(columns) == max((model.gates > 0.5).sum(), 1) < 24


def test_folds_hold_out_whole_subjects_and_studies(table):
    training_set, _ = create_training_set(table.assign(subject_id=np.arange(len(table)) // 2))
    for by_study, unit, fold_count in ((True, "center", 3), (False, "subject_id", 4)):
        masks = training_set.create_folds(4, 0, by_study)
        assert len(masks) == fold_count and ((~masks).sum(0) == 1).all()
        folds = training_set.metadata.assign(fold=masks.argmin(0))
        assert folds.groupby(unit)["fold"].nunique().max() == 1


@pytest.mark.parametrize(("latent", "expected"), [(60, (30, 15)), (40, (20, 10)), (2, (1, 1))])
def test_paper_regressor_widths_follow_latent(latent, expected):
    config = DannConfig(preset="paper", overrides={"latent": latent})
    assert config.build_hyperparameters().regressor == expected


def test_scores_match_manual_computation():
    target, prediction = [1.0, 2, 3, 6], [2.0, 1, 6, 3]
    table = pd.DataFrame(
        {"study": "s", "age": target, "predicted_age": prediction, "tissue": [*"aabb"]}
    )
    scores = score_groups(table, ["study"]).iloc[0]
    assert scores[["samples", "mae", "bias", "tissue_bias"]].tolist() == [4, 2, 0, 1]
    assert scores["r2"] == pytest.approx(r2_score(target, prediction))


def test_coefficient_of_variation_uses_fold_averaged_scores():
    columns = {"r2": np.nan, "r": 0.5, "tissue_bias": np.nan}
    scores = pd.DataFrame(
        {"model": ["dann"] * 2 + ["ridge"] * 2, "study": [*"abab"], "mae": [1, 1, 1, 4], **columns}
    )
    folds = pd.DataFrame({"model": "dann", "study": [*"aabb"], "mae": [1, 3, 5, 7], **columns})
    summary = summarize_scores(scores, folds)
    assert summary["mae"].tolist() == [1, 2.5]
    assert summary["mae_cv"].tolist() == pytest.approx([50, 60])
    assert summary["r2_cv"].isna().all()


def test_welch_p_value_matches_manual_computation():
    # Means 3 and 3 + 4, variances 14/3 and 1, so t = 4 / sqrt(7/6 + 1/3) on 81/(49/3 + 2) df.
    expected = 2 * stats.t.sf(4 / 1.5**0.5, 81 / (49 / 3 + 2))
    actual = compute_welch_p_value(np.array([1.0, 2, 3, 6]), np.array([6.0, 7, 8]))
    assert actual == pytest.approx(expected)


def test_probe_detects_classes_but_not_subjects():
    subject_ids = np.repeat(np.arange(200), 3)
    classes, latent = subject_ids % 2, np.random.default_rng(0).normal(size=(200, 60))[subject_ids]
    assert score_probe(latent, classes, subject_ids, 0)[0] < 0.62
    latent[:, 0] += 9 * classes
    accuracy, permuted_accuracy = score_probe(latent, classes, subject_ids, 0)
    assert accuracy > 0.9 and abs(permuted_accuracy - 0.5) < 0.15
