import numpy as np
import pandas as pd
import pytest

from tests.support.clinical_markers import simulate_markers
from tests.support.helpers import fit_test_preprocessor, load_test_centers
from tnfl_flower import TnflError, train


@pytest.mark.parametrize(("marker", "factor"), [("urea", 1 / 2.8), ("hba1c", 6.6), ("urea", 10)])
def test_unit_mismatch_stops_training_unless_kept(marker, factor):
    table = simulate_markers(200, 0)
    table.loc[table["center"] == "B", marker] *= factor
    with pytest.raises(TnflError, match=f"'{marker}' in another unit.*--keep"):
        train(table)
    assert marker in train(table, keep=[marker]).clock.model.preprocessor.schema.features


def test_dosages_and_scores_may_differ_between_centers():
    table, rng = simulate_markers(400, 0), np.random.default_rng(0)
    is_second = table["center"] == "B"
    table["dosage"] = rng.binomial(2, np.where(is_second, 0.5, 0.05))
    table["frailty"] = rng.binomial(5, np.where(is_second, 0.6, 0.1))
    features = fit_test_preprocessor(load_test_centers(table)).schema.features
    assert {"dosage", "frailty"} <= set(features)


@pytest.mark.parametrize("prefix", ["cg000000", "probe_"])
def test_features_that_all_increase_with_age_train_on_disjoint_ages(prefix):
    rng = np.random.default_rng(0)
    age = np.r_[rng.uniform(0, 5, 50), rng.uniform(90, 100, 50)]
    values = 0.2 + age[:, None] / 250 + rng.normal(0, 0.04, (100, 12))
    table = pd.DataFrame(values, columns=[f"{prefix}{index}" for index in range(10, 22)])
    centers = load_test_centers(table.assign(age=age, center=np.repeat(["A", "B"], 50)))
    assert len(fit_test_preprocessor(centers).schema.features) == 12


def test_batch_effect_in_a_panel_of_logarithms_is_not_another_unit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(5, 0.5, (400, 30))).add_prefix("protein_")
    table = table.assign(age=rng.uniform(20, 80, 400), center=np.repeat(["A", "B"], 200))
    table.loc[table["center"] == "B", "protein_0"] = rng.normal(1.9, 0.25, 200)
    assert "protein_0" in fit_test_preprocessor(load_test_centers(table)).schema.features
