"""Statistics accumulated across sites, against pandas on the pooled training rows."""

import numpy as np
import pandas as pd
import pytest
from torch import tensor

from tests.support.helpers import (
    add_split_column,
    fit_test_preprocessor,
    load_test_centers,
)
from tnfl_clients.preprocessing.fitting import screen_features
from tnfl_flower import TnflError, simulate, train


def select_proteins(table):
    return table.filter(like="protein")


def test_scaling_is_that_of_the_pooled_training_rows_of_each_tissue(table):
    table = add_split_column(table).assign(tissue=np.resize(["blood", "liver", "blood"], 600))
    table.loc[table["tissue"] == "liver", select_proteins(table).columns] += 5
    tensors = fit_test_preprocessor(load_test_centers(table), preset="paper-ukb").tensors
    rows = table.query("split == 'train'")
    by_tissue = select_proteins(rows).groupby(rows["tissue"])
    np.testing.assert_allclose(tensors["mean"][1:], by_tissue.mean(), atol=1e-5)
    np.testing.assert_allclose(tensors["sd"][1:], by_tissue.std(ddof=0), atol=1e-5)


def test_sparse_features_are_dropped_and_others_are_mean_imputed(table):
    table = table.assign(split="train", protein_0002=1.5)
    table.loc[::12, "protein_0000"] = np.nan
    table.loc[::8, "protein_0001"] = np.nan
    centers = load_test_centers(table)
    preprocessor = fit_test_preprocessor(centers, preset="paper-ukb")
    assert preprocessor.schema.features[:2] == ["protein_0000", "protein_0003"]
    assert preprocessor.tensors["mean"][0, 0] == pytest.approx(table["protein_0000"].mean(), 1e-5)
    assert preprocessor.transform(centers[0].dataset)[0, 0] == 0


def test_screen_keeps_what_correlates_most_with_age(table):
    table = add_split_column(table)
    rows = table.query("split == 'train'")
    strongest = select_proteins(rows).corrwith(rows["age"]).abs().nlargest(6).index
    assert fit_test_preprocessor(load_test_centers(table), screen=0.75).schema.features == sorted(
        strongest
    )


def test_skewed_features_are_logged_and_symmetric_ones_are_not(table):
    table["protein_0000"] = np.exp(table["protein_0000"])
    table["protein_0001"] += 20
    assert (fit_test_preprocessor(load_test_centers(table)).tensors["scale"][:2] > 0).tolist() == [
        True,
        False,
    ]


def test_feature_that_one_center_lacks_is_kept(table):
    table.loc[table["center"] == "site-1", "protein_0000"] = np.nan
    preprocessor = fit_test_preprocessor(load_test_centers(table))
    assert preprocessor.schema.features[0] == "protein_0000" and preprocessor.tensors["partial"][0]


def test_split_is_70_10_20_by_subject():
    table = simulate(centers=1, people=600, features=4).assign(subject_id=np.arange(600) // 3)
    (center,) = load_test_centers(table)
    subject_count = [
        center.get_split(role).subject_count for role in ("train", "tune", "calibrate", "test")
    ]
    assert subject_count == [140, 10, 10, 40]
    assert center.dataset.metadata.groupby("subject_id")["role"].nunique().max() == 1


def test_center_on_another_scale_is_named(table):
    table.loc[table["center"] == "site-3", select_proteins(table).columns] *= 100
    with pytest.raises(TnflError, match=r"'site-3'.* another scale"):
        train(table)


def test_column_that_leaks_target_is_rejected(table):
    with pytest.raises(TnflError, match="'q17' seems to be derived from age"):
        train(pd.concat([table, (2020 - table["age"]).rename("q17")], axis=1))


def test_screen_needs_the_weighted_correlation_and_half_of_the_tissues():
    correlations = tensor(
        [[0.9, 0.9, -0.8, 0.1, 0.0], [0.8, 0.0, -0.7, 0.1, 0.1], [0.0, 0.0, 0.0, 0.1, 0.0]]
    )
    # Weighted: 0.78, 0.54, -0.69, 0.1, 0.03. The median is 0.54, which one tissue of three reaches.
    mask = screen_features(correlations.numpy(), tensor([0.6, 0.3, 0.1]).numpy(), 0.5)
    assert mask.tolist() == [True, False, True, False, False]
