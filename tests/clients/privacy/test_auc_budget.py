"""The `max_auc` limit, checked with attacks on simulated cohorts whose population is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.support.helpers import CPU, load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.learners.learner import HopContext, LocalData, create_learner
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.fitting import fit_preprocessor
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.privacy import auc_budget
from tnfl_clients.privacy.auc_budget import estimate_route_aucs
from tnfl_clients.privacy.membership_inference import enforce_auc_limit, run_membership_inference
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower import TnflError, train
from tnfl_strategies.protocol.configs import TrainingConfig

LIMITED = DisclosurePolicy(max_auc=0.7)


def simulate_cohort(site_sizes, correlation, seed=0):
    """Return training rows and as many test rows. `correlation` is with age."""
    rng, row_count = np.random.default_rng(seed), 2 * sum(site_sizes)
    target = rng.normal(size=row_count)
    noise = rng.normal(size=(row_count, len(correlation))) * np.sqrt(1 - correlation**2)
    values = get_means(len(correlation)) + get_sds(len(correlation)) * (
        target[:, None] * correlation + noise
    )
    metadata = {
        "sample_id": [f"s{index:05d}" for index in range(row_count)],
        "center": np.tile(np.repeat([f"c{i}" for i in range(len(site_sizes))], site_sizes), 2),
        "split": np.repeat(["train", "test"], row_count // 2),
        "age": 60 + 10 * target,
    }
    columns = [f"f{index:04d}" for index in range(len(correlation))]
    return pd.DataFrame(metadata).join(pd.DataFrame(values.astype(np.float32), columns=columns))


def get_means(feature_count):
    return np.linspace(-5, 5, feature_count)


def get_sds(feature_count):
    return np.geomspace(0.5, 3, feature_count)


def draw_correlations(feature_count, sd):
    rng = np.random.default_rng(1)
    return np.tanh(rng.normal(0, sd, feature_count) * (rng.random(feature_count) < 0.2))


def fit_with_policies(centers, policies):
    statistics, features = FeatureStatistics(), centers[0].dataset.features
    for center, policy in zip(centers, policies, strict=True):
        statistics = statistics.accumulate(center.get_split("train"), features, False, policy)
        statistics = FeatureStatistics.from_bytes(statistics.to_bytes())
    fitted = fit_preprocessor(statistics, features, TrainingConfig(), DataConfig())
    return Preprocessor.from_fitted(fitted)


def attack_summary_statistics(table, correlation, preprocessor):
    """Return the AUC of the score test on the stored means, SDs and correlations together."""
    features, tensors = preprocessor.schema.features, preprocessor.tensors
    index = [int(name[1:]) for name in features]
    mean, sd, r = (
        get_means(len(correlation))[index],
        get_sds(len(correlation))[index],
        correlation[index],
    )
    z, target = (table[features].to_numpy() - mean) / sd, (table["age"].to_numpy() - 60) / 10
    scores = z @ ((tensors["mean"][0].numpy() - mean) / sd)
    scores += (z**2 - 1) @ np.log(tensors["sd"][0].numpy() / sd)
    scores += target * ((z - target[:, None] * r) / (1 - r**2) @ (tensors["trend"].numpy() - r))
    return roc_auc_score(table["split"] == "train", scores)


@pytest.mark.parametrize("correlation_sd", [0, 0.4])
def test_summary_statistics_attack_stays_under_the_limit(correlation_sd):
    correlation = draw_correlations(1500, correlation_sd)
    table = simulate_cohort([200, 200], correlation)
    aucs = [
        attack_summary_statistics(
            table, correlation, train(table, **options).clock.model.preprocessor
        )
        for options in ({}, {"max_auc": 1})
    ]
    assert aucs[0] < 0.7 and aucs[1] > 0.9


def test_default_reduces_measured_auc_on_a_wide_table():
    table = simulate_cohort([80, 60, 40], draw_correlations(800, 0.4))
    table["split"] = table["split"].replace("test", "validation")
    limited, unlimited = train(table), train(table, max_auc=1)
    assert np.mean([hop.audit.auc for hop in limited.hops]) < 0.7
    assert max(hop.expected_auc for hop in limited.hops) <= 0.7
    assert unlimited.hops[0].audit.auc > 0.85
    assert len(unlimited.clock.model.preprocessor.schema.features) == 800


def test_site_refits_when_the_measured_auc_exceeds_the_estimate(monkeypatch):
    table = simulate_cohort([150, 400], np.zeros(250))
    table["split"] = table["split"].replace("test", "validation")
    monkeypatch.setattr(auc_budget, "HANDOFF_MARGIN", 1.5)
    monkeypatch.setattr(auc_budget, "EPOCH_SCALE", 10)
    assert train(table, route=["c0", "c1"]).hops[0].audit.auc <= 0.7
    monkeypatch.setattr(auc_budget, "REFIT_SCALES", ())
    with pytest.raises(TnflError, match="measured membership AUC"):
        train(table, route=["c0", "c1"])


def test_large_cohort_keeps_all_features_and_its_accuracy():
    table = simulate_cohort([500, 400], np.linspace(-0.5, 0.5, 20))
    test = table[table["split"] == "test"]
    limited, unlimited = train(table).clock, train(table, max_auc=1).clock
    errors = [
        np.abs(c.predict(test.drop(columns="age")) - test["age"]).mean()
        for c in (limited, unlimited)
    ]
    assert len(limited.model.preprocessor.schema.features) == 20
    assert errors[0] < 1.01 * errors[1]


def test_panel_follows_the_lowest_site_limit():
    centers = load_test_centers(simulate_cohort([100, 100], np.linspace(0.4, 0.6, 300)))
    policies = [DisclosurePolicy(max_auc=0.6), DisclosurePolicy()]
    # 200 subjects * 2 * Phi^-1(0.6)^2 = 25.7 features.
    assert len(fit_with_policies(centers, policies).schema.features) == 25


def test_panel_prefers_association_within_sites():
    table = simulate_cohort([60, 60], np.repeat([0.5, 0.0], 100))
    is_older_site = table["center"] == "c1"
    table.loc[is_older_site, "age"] += 30
    table.loc[is_older_site, "f0100":] += np.float32(10)
    features = fit_with_policies(load_test_centers(table), [LIMITED] * 2).schema.features
    assert max(features) < "f0100"


def test_tiny_first_site_sends_nothing_about_its_weak_features():
    centers = load_test_centers(simulate_cohort([10, 400], np.linspace(0.8, 0, 100)))
    preprocessor = fit_with_policies(centers, [LIMITED] * 2)
    rows, empty = (preprocessor.prepare(centers[0].get_split(s), CPU) for s in ("train", "tune"))

    def serialize_update(changed_columns):
        inputs = rows.inputs.clone()
        inputs[0, changed_columns] += 1
        torch.manual_seed(0)
        learner = create_learner(TrainingConfig(), preprocessor, CPU)
        data = LocalData(replace(rows, inputs=inputs), empty, empty)
        learner.partial_fit(data, HopContext(0.0), LIMITED)
        return learner.to_bytes()

    assert serialize_update([]) == serialize_update(slice(30, None)) != serialize_update(slice(30))


@pytest.mark.parametrize("max_auc", [0.6, 0.7, 0.9])
@pytest.mark.parametrize("route", ["abc", "cba", "cacb"])
def test_expected_auc_meets_the_limit_on_any_route(route, max_auc):
    counts = {"a": 3000, "b": 40, "c": 5}
    aucs = estimate_route_aucs(route, counts, 20_000, max_auc, uses_closed_form=True)
    assert len(aucs) == len(route) and all(0.5 <= auc <= max_auc for auc in aucs)


def test_expected_auc_from_the_plan_matches_the_run():
    result = train(simulate_cohort([120, 30], np.linspace(0.4, 0.6, 40)))
    expected = estimate_route_aucs(
        ["c0", "c1"], {"c0": 120, "c1": 30}, 40, 0.7, uses_closed_form=True
    )
    assert [hop.expected_auc for hop in result.hops] == pytest.approx(expected)


def compute_stop_rate(separation, member_count, non_member_count, expected_auc):
    rng, stop_count = np.random.default_rng(0), 0
    for _ in range(500):
        scores = rng.normal(separation, 1, member_count), rng.normal(0, 1, non_member_count)
        measured = run_membership_inference({"clock": scores}, LIMITED)
        try:
            enforce_auc_limit(expected_auc, measured, member_count, LIMITED)
        except TnflError:
            stop_count += 1
    return stop_count / 500


@pytest.mark.parametrize("counts", [(7, 3), (12, 5), (25, 10), (60, 25), (400, 170)])
def test_stop_rule_is_stable_at_every_site_size(counts):
    # The separations 0.55 and 2.9 are true AUCs of 0.65 and 0.98.
    assert compute_stop_rate(0.55, *counts, expected_auc=0.67) == 0
    assert compute_stop_rate(2.9, *counts, expected_auc=0.9) == 1


def test_precise_measurement_overrides_the_expected_auc():
    assert compute_stop_rate(0, 400, 170, expected_auc=0.9) == 0
    assert compute_stop_rate(1.5, 400, 170, expected_auc=0.6) == 1


def test_limit_stops_a_method_that_cannot_adapt():
    table = simulate_cohort([12, 10], np.linspace(0.4, 0.6, 100))
    with pytest.raises(TnflError, match=r"not sent: .* exceeds max_auc=0\.7"):
        train(table, preset="paper-ukb", max_auc=0.7, overrides={"epochs": 1, "cvae_epochs": 1})


@pytest.mark.parametrize("options", [{"max_auc": 0.5}, {"max_auc": 0.7, "method": "fedavg"}])
def test_invalid_limit_is_rejected(options):
    with pytest.raises(TnflError, match=r"max.auc"):
        TrainingConfig.from_values(**options)
