"""`associate` and `combine_files` against direct fits on simulated outcomes."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

from tnfl_flower import TnflError, associate
from tnfl_flower.analysis.association.api import combine_files


@pytest.fixture
def cohort():
    rng, count = np.random.default_rng(0), 600
    acceleration, age = rng.normal(0, 3, count), rng.uniform(30, 80, count)
    risk = 0.1 * acceleration + 0.02 * (age - 55)
    return pd.DataFrame({
        "sample_id": [f"p{i}" for i in range(count)],
        "center": np.resize(["<b>x</b>", "=1+1"], count),
        "age": age,
        "age_acceleration": acceleration,
        "smokes": rng.choice(["never", "once", "still"], count),
        "grip": risk + rng.normal(size=count),
        "ill": (rng.random(count) < 1 / (1 + np.exp(-risk))).astype(int),
        "months": rng.exponential(20 / np.exp(risk)).round(),
    })  # fmt: skip


def repeat_samples(cohort, **changes):
    cohort = cohort.assign(subject_id=cohort["sample_id"])
    repeats = cohort.assign(sample_id=cohort["sample_id"] + "b", **changes)
    return pd.concat([cohort, repeats], ignore_index=True)


@pytest.mark.parametrize("model", ["linear", "logistic", "cox"])
def test_each_center_matches_a_direct_fit(cohort, model):
    options = {"outcome": "grip" if model == "linear" else "ill"}
    options |= {"time": "months"} if model == "cox" else {}
    sheet = cohort.drop(columns="age_acceleration").sample(frac=1, random_state=0)
    actual = associate(cohort.iloc[:, :4], samples=sheet, covariates=["smokes"], **options)
    assert actual.model == model
    for center, rows in cohort.groupby("center"):
        terms = "~ age_acceleration + age + smokes"
        fit = {
            "linear": smf.ols(f"grip {terms}", rows),
            "logistic": smf.logit(f"ill {terms}", rows),
            "cox": smf.phreg(f"months {terms}", rows, status=rows["ill"].to_numpy(), ties="efron"),
        }[model].fit()
        index, estimate = fit.model.exog_names.index("age_acceleration"), actual.centers[center]
        expected = np.asarray(fit.params)[index], np.asarray(fit.bse)[index]
        assert (estimate.coefficient, estimate.standard_error) == pytest.approx(expected, rel=1e-4)


def test_repeated_samples_do_not_reduce_the_standard_error(cohort):
    single = associate(cohort, outcome="grip").combined.fixed
    repeated = associate(repeat_samples(cohort), outcome="grip").combined.fixed
    assert repeated.people == 600
    assert repeated.standard_error == pytest.approx(single.standard_error, rel=0.1)


def test_clustered_cox_with_early_censoring_matches_infinitesimal_jackknife(cohort):
    """The sandwich variance is the sum of squared derivatives by each subject's weight."""
    rows = repeat_samples(cohort[:40], age_acceleration=cohort["age_acceleration"][:40] / 2 + 1)
    rows = rows.assign(center="a", months=rows["months"] // 5 + 1)
    rows.loc[rows["subject_id"] == "p0", ["months", "ill"]] = 0
    x, time = rows[["age_acceleration", "age"]].to_numpy() - [0, 55], rows["months"].to_numpy()
    is_event, subjects = rows["ill"].to_numpy() == 1, pd.factorize(rows["subject_id"])[0]

    def compute_score(parameters, weights):
        risk, score = weights * np.exp(x @ parameters), (weights * is_event) @ x
        for event_time in np.unique(time[is_event]):
            is_tied = is_event & (time == event_time)
            for fraction in np.arange(is_tied.sum()) / is_tied.sum():
                at_risk = risk * ((time >= event_time) - fraction * is_tied)
                score = score - weights[is_tied].mean() * at_risk @ x / at_risk.sum()
        return score

    def fit_weighted(weights):
        return optimize.root(compute_score, [0, 0], (weights,), tol=1e-12).x[0]

    expected = fit_weighted(np.ones(80))
    derivatives = [(fit_weighted(1 + 1e-5 * (subjects == i)) - expected) / 1e-5 for i in range(40)]
    actual = associate(rows, outcome="ill", time="months").centers["a"]
    assert actual.coefficient == pytest.approx(expected, rel=1e-5)
    assert actual.standard_error == pytest.approx(np.linalg.norm(derivatives), rel=1e-3)


def test_concordance_matches_a_count_of_all_pairs(cohort):
    actual = associate(cohort.assign(center="a"), outcome="ill", time="months").centers["a"]
    time, is_event = cohort["months"].to_numpy(), cohort["ill"].to_numpy() == 1
    outlives = (time > time[:, None]) | ((time == time[:, None]) & ~is_event)
    for terms, value in (
        (["age_acceleration", "age"], actual.concordance),
        (["age"], actual.baseline_concordance),
    ):
        fit = smf.phreg(f"months ~ {'+'.join(terms)}", cohort, 1 * is_event, ties="efron").fit()
        risk = cohort[terms].to_numpy() @ fit.params
        assert value == pytest.approx((risk[:, None] > risk)[outlives & is_event[:, None]].mean())


@pytest.mark.parametrize("has_repeats", [False, True])
def test_proportional_hazards_test_is_calibrated_and_detects_a_fading_effect(cohort, has_repeats):
    rng, risk = np.random.default_rng(1), np.exp(0.2 * cohort["age_acceleration"].to_numpy())

    def compute_p_values(times, center_count):
        rows = cohort.assign(center=np.arange(600) % center_count, months=times, ill=1)
        rows = repeat_samples(rows) if has_repeats else rows
        centers = associate(rows, outcome="ill", time="months").centers
        return [estimate.proportional_hazards_p for estimate in centers.values()]

    null = np.concatenate([compute_p_values(rng.exponential(1 / risk), 10) for _ in range(4)])
    assert stats.kstest(null, "uniform").pvalue > 0.02
    times = rng.exponential(1 / risk)
    assert (
        compute_p_values(np.where(times < 0.4, times, 0.4 + rng.exponential(1, 600)), 1)[0] < 1e-3
    )


def test_effect_per_sd_matches_a_fit_on_the_standardized_acceleration(cohort):
    actual = associate(cohort.assign(center="a"), outcome="ill").metrics
    cohort["z"] = stats.zscore(cohort["age_acceleration"], ddof=1)
    expected = np.exp(smf.logit("ill ~ z + age", cohort).fit().conf_int().loc["z"]).tolist()
    assert [actual["effect_per_sd_lower"], actual["effect_per_sd_upper"]] == pytest.approx(expected)


def test_each_group_is_compared_with_the_reference_and_rare_groups_are_omitted(cohort, tmp_path):
    cohort.loc[:3, "smokes"] = "pipe"
    for name, rows in zip("ab", (cohort[::2], cohort[1::2]), strict=True):
        associate(rows, outcome="smokes", reference="Never", out=tmp_path / name)
    assert not any("pipe" in path.read_text() for path in tmp_path.glob("a/*"))
    table = combine_files([tmp_path / "a", tmp_path / "b"]).table.set_index(["group", "center"])
    assert len(table) == 8
    for group in ("once", "still"):
        rows = cohort[1::2].query("smokes in ['never', @group]")
        rows = rows.assign(is_member=1 * (rows["smokes"] == group))
        expected = smf.logit("is_member ~ age_acceleration + age", rows).fit().params.iloc[1]
        assert table["coefficient"][group, "=1+1"] == pytest.approx(expected)


def test_within_subject_change_matches_a_paired_t_test(cohort, tmp_path):
    cohort = cohort[:30].assign(center="a", visit="first")
    follow_up = cohort["age_acceleration"] + 1 + cohort["grip"]
    rows = repeat_samples(cohort, visit="second", age_acceleration=follow_up, age=cohort["age"] + 2)
    options = {"outcome": "visit", "reference": "first", "within_subject": True}
    actual = associate(rows, out=tmp_path / "out", **options).table.iloc[-1]
    expected = stats.ttest_rel(follow_up, cohort["age_acceleration"]).confidence_interval()
    assert (actual["effect_lower"], actual["effect_upper"]) == pytest.approx(expected, rel=0.01)
    with pytest.raises(TnflError, match="fewer than 5 subjects"):
        associate(rows[:34], **options)
    (tmp_path / "visits").mkdir()
    for visit, subset in rows.groupby("visit"):
        subset.to_csv(tmp_path / "visits" / f"{visit}.csv", index=False)
    with pytest.raises(TnflError, match="one file"):
        associate(tmp_path / "visits", **options)


@pytest.mark.parametrize("covariates", [None, ["age"], ["HbA1c"]])
def test_other_target_is_named_and_adjusted_for_together_with_age(cohort, covariates):
    cohort = cohort.assign(center="a", hba1c=5.5 + cohort["grip"] / 4)
    rows = cohort.iloc[:, :4].assign(age=cohort["hba1c"], unit="%", target="hba1c")
    sheet = cohort[["sample_id", "age", "ill"]]
    actual = associate(rows, samples=sheet, outcome="ill", covariates=covariates)
    expected = smf.logit("ill ~ age_acceleration + hba1c + age", cohort).fit().params.iloc[1]
    assert actual.centers["a"].coefficient == pytest.approx(expected)
    assert "of hba1c acceleration" in actual.summary() and "for hba1c, age." in actual.summary()
    with pytest.raises(TnflError, match="no column 'age'"):
        associate(rows, samples=sheet.drop(columns="age"), outcome="ill", covariates=["age"])
    with pytest.raises(TnflError, match="clock's target"):
        associate(rows, samples=cohort, outcome="hba1c")


def test_different_clocks_are_rejected_unless_they_are_folds(cohort, tmp_path):
    cohort["clock"] = np.resize(["sha256:a", "sha256:b"], 600)
    with pytest.raises(TnflError, match="different clocks"):
        associate(cohort, outcome="ill")
    assert len(associate(cohort.assign(fold=cohort.index % 2), outcome="ill").centers) == 2
    associate(cohort[::2], outcome="ill", out=tmp_path / "a")
    associate(cohort[1::2], outcome="ill", out=tmp_path / "b")
    with pytest.raises(TnflError, match="different clocks"):
        combine_files([tmp_path / "a", tmp_path / "b"])


def test_format_1_result_combines_with_a_current_one(cohort, tmp_path):
    estimate = {"people": 50, "events": 20, "coefficient": 0.1, "standard_error": 0.05}
    stored = {"outcome": "ill", "time": "", "event": "", "covariates": [], "model": "logistic"}
    stored |= {"unit": "years", "withheld": {}, "centers": {"c": estimate}}
    (path := tmp_path / "old.json").write_text(json.dumps(stored))
    associate(cohort.assign(unit="years", clock="sha256:a"), outcome="ill", out=tmp_path)
    actual = combine_files([path, tmp_path])
    actual.save(tmp_path / "combined")
    assert actual.combined.fixed.people == 650 and "effect_per_sd" not in actual.table
    for changes, message in (({"format": 3}, "newer"), ({"centers": {"c": {}}}, "not a result")):
        path.write_text(json.dumps(stored | changes))
        with pytest.raises(TnflError, match=message):
            combine_files([path])


def test_center_with_few_events_is_excluded_from_the_totals(cohort):
    cohort.loc[cohort["center"] == "=1+1", "ill"] = [1] * 4 + [0] * 296
    actual = associate(cohort, outcome="ill")
    assert list(actual.withheld) == ["=1+1"] and actual.combined.fixed.people == 300


def test_outcome_coded_as_one_and_two_requires_event(cohort):
    expected = associate(cohort, outcome="ill").combined
    cohort["ill"] += 1
    with pytest.raises(TnflError, match="--event"):
        associate(cohort, outcome="ill")
    assert associate(cohort, outcome="ill", event="2").combined == expected


@pytest.mark.parametrize(("outcome", "code"), [("ill", 9), ("ill", -9), ("grip", -999)])
def test_missing_value_code_is_rejected(cohort, outcome, code):
    cohort.loc[:9, outcome] = code
    with pytest.raises(TnflError, match="empty"):
        associate(cohort, outcome=outcome)


def test_third_value_of_a_binary_outcome_is_rejected(cohort):
    cohort["ill"] = cohort["ill"].map({1: "yes", 0: "no"}).mask(cohort.index < 10, "not asked")
    with pytest.raises(TnflError, match="exactly two values"):
        associate(cohort, outcome="ill", event="yes")


def test_rare_category_and_center_without_outcomes_are_tolerated(cohort):
    cohort["smokes"] = cohort["smokes"].replace("never", "None")
    cohort.loc[cohort.query("ill == 0").index[:6], "smokes"] = "pipe"
    sheet = cohort.query("center == '=1+1'")
    actual = associate(
        cohort.iloc[:, :4], samples=sheet, outcome="ill", time="months", covariates=["smokes"]
    )
    assert actual.centers["=1+1"].people == 300 and list(actual.withheld) == ["<b>x</b>"]
