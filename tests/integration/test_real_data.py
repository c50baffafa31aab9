"""Training and association on real cohorts, against independent fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.helpers import add_split_column
from tnfl_flower import associate, train


def test_thirteen_studies_on_a_star_graph_beat_pooled_ridge(get_real_table_path):
    table = pd.read_parquet(get_real_table_path("dnam_blood_gse207605"))
    table = add_split_column(table.drop(columns="subject_id", errors="ignore"))
    hub, *leaves = table["center"].unique()
    result = train(table, trust=[edge for leaf in leaves for edge in ((hub, leaf), (leaf, hub))])
    assert len(result.route) == 23

    x, age = table.filter(regex="^cg"), table["age"]
    x, is_train, is_test = x.fillna(x.mean()), table["split"] == "train", table["split"] == "test"
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 16)))
    baseline = ridge.fit(x[is_train], age[is_train]).predict(x[is_test])
    error = mean_absolute_error(age[is_test], result.clock.predict(table[is_test]))
    assert error < 0.95 * mean_absolute_error(age[is_test], baseline)


def test_mortality_by_survey_cycle_matches_direct_fits(get_real_table_path):
    table = pd.read_parquet(get_real_table_path("clinical_nhanes"))[::8]
    rows = pd.concat(train(table).acceleration.values())
    actual = associate(
        rows, samples=table, outcome="died", time="followup_months", covariates=["sex"]
    )
    rows = rows.merge(table[["sample_id", "died", "followup_months"]]).dropna()
    assert len(actual.centers) >= 5
    for cycle, estimate in actual.centers.items():
        subset = rows[rows["center"] == cycle].astype({"followup_months": float})
        died = (subset["died"] == "yes").to_numpy(float)
        formula = "followup_months ~ age_acceleration + age + sex"
        fit = smf.phreg(formula, subset, died, ties="efron").fit()
        expected = fit.params[fit.model.exog_names.index("age_acceleration")]
        assert estimate.coefficient == pytest.approx(expected, abs=1e-5)
