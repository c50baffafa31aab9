"""The learners' updates, and the paper's replay (equations 22-28)."""

import pytest
import torch
from torch import tensor

from tests.support.helpers import (
    CPU,
    SHORT_PAPER_OPTIONS,
    fit_test_preprocessor,
    have_equal_weights,
    load_test_centers,
)
from tests.support.replay import POLICY, prepare_sites
from tnfl_clients.learners import model_selection
from tnfl_clients.learners.cvae_replay import CvaeReplay
from tnfl_clients.learners.learner import (
    HopContext,
    LocalData,
    compute_consistency_mask,
    compute_replay_count,
    create_learner,
)
from tnfl_clients.learners.model_selection import fit_with_early_stopping
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import WeightedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import deserialize_arrays
from tnfl_flower import simulate, train
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.hyperparameters import (
    PRESETS,
    Hyperparameters,
)


@pytest.mark.parametrize(
    "options", [{}, {"backbone": "linear"}, {"preset": "paper-ukb", "replay": "moments"}]
)
def test_revisit_counts_no_row_twice(table, options):
    preprocessor, (first, second, _) = prepare_sites(table)
    learner = create_learner(TrainingConfig(**options), preprocessor, CPU)
    for rows, is_first_visit in ((first, True), (second, True), (first, False)):
        learner.partial_fit(LocalData(rows, rows, rows), HopContext(0.5, is_first_visit), POLICY)
    assert learner.replay.target_histogram.subject_count == len(first) + len(second)
    assert learner.replay.gram[:11, :11].sum() == pytest.approx(len(first) + len(second))


def test_final_revisit_does_not_change_weights(table):
    route = ["site-1", "site-2", "site-3"]
    assert have_equal_weights(train(table, route=route), train(table, route=[*route, "site-1"]))


def test_payload_size_is_constant_along_route():
    hops = train(simulate(centers=8, people=800, features=24)).hops
    assert len({hop.envelope_bytes for hop in hops[:-1]}) == 1


def test_early_stopping_restores_best_epoch_after_patience():
    class ScriptedModel(Backbone):
        errors = iter([5, 3, 4, 2, 6, 7, 1])

        def forward(self, inputs):
            return self.error

        def iter_epochs(self, data, hyperparameters, policy):
            for error in self.errors:
                self.register_buffer("error", torch.tensor([float(error)]))
                yield

    clock, rows = (
        ScriptedModel(0, 1),
        WeightedDataset(torch.zeros(1, 1), torch.zeros(1), torch.ones(1)),
    )
    fit_with_early_stopping(clock, rows, rows, Hyperparameters(patience=2), POLICY)
    assert clock.error == 2 and list(clock.errors) == [1]


def test_equation_22_draws_evenly_from_the_five_year_bins_seen_so_far(table):
    table["age"] = torch.linspace(40.5, 59.5, 600)[torch.randperm(600)].numpy()
    centers = load_test_centers(table)
    preprocessor = fit_test_preprocessor(centers)
    replay = CvaeReplay(preprocessor.schema, Hyperparameters(cvae_epochs=1), CPU)
    rows = preprocessor.prepare(centers[0].get_split("train"), CPU)
    replay.partial_fit(rows, rows, POLICY)
    assert torch.histc(replay.sample_targets(400), 4, 40, 60).tolist() == [100] * 4


def test_equation_23_keeps_what_is_within_a_year():
    mask = compute_consistency_mask(
        tensor([49.0, 51.0, 51.1, 48.9]), torch.full((4,), 50.0), Hyperparameters()
    )
    assert mask.tolist() == [True, True, False, False]


def test_replay_ratio_rises_along_the_route():
    for preset, counts in {"paper-ukb": [300, 400, 500], "paper-geo": [200, 350, 500]}.items():
        assert [
            compute_replay_count(1000, fraction, PRESETS[preset]) for fraction in (0, 0.5, 1)
        ] == counts


def test_equation_24_to_28_train_the_clock_on_both_and_the_generator_on_local_rows(
    table, monkeypatch
):
    centers = load_test_centers(table)
    preprocessor = fit_test_preprocessor(centers, preset="paper-ukb")
    options = TrainingConfig(
        preset="paper-ukb", overrides={"cvae_epochs": 1, "replay_tolerance": 3}
    )
    learner, training_sets = create_learner(options, preprocessor, CPU), []
    monkeypatch.setattr(
        model_selection,
        "fit_with_early_stopping",
        lambda clock, data, *_: training_sets.append(data),
    )
    first, second = (preprocessor.prepare(center.get_split("train"), CPU) for center in centers[:2])
    learner.partial_fit(LocalData(first, first, first), HopContext(0), POLICY)
    learner.partial_fit(LocalData(second, second, second), HopContext(0.5), POLICY)

    assert training_sets[0].inputs.equal(first.inputs)
    assert training_sets[1].inputs[: len(second)].equal(second.inputs)
    synthetic, synthetic_target = (
        training_sets[1].inputs[len(second) :],
        training_sets[1].target[len(second) :],
    )
    assert (
        0 < len(synthetic_target) == round(learner.replay_acceptance_rate * int(0.4 * len(second)))
    )
    assert (learner.model.predict(synthetic) - synthetic_target).abs().max() <= 3
    assert learner.replay.target_histogram.subject_count == len(first) + len(second)


@pytest.mark.parametrize("options", [{}, {"backbone": "linear"}, SHORT_PAPER_OPTIONS], ids=str)
def test_restored_learner_continues_like_uninterrupted_one(table, options):
    preprocessor, (first, second, _) = prepare_sites(table)
    original, restored = (
        create_learner(TrainingConfig(**options), preprocessor, CPU) for _ in "ab"
    )
    original.partial_fit(LocalData(first, second, second), HopContext(0), POLICY)
    restored.set_state(deserialize_arrays(original.to_bytes()))
    for learner in (original, restored):
        torch.manual_seed(1)
        learner.partial_fit(LocalData(second, first, first), HopContext(0.5), POLICY)
    torch.testing.assert_close(restored.get_state(), original.get_state(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"backbone": "linear"}, SHORT_PAPER_OPTIONS], ids=str)
def test_stricter_policy_reaches_replay_histogram(table, options):
    preprocessor, (rows, *_) = prepare_sites(table)
    learner = create_learner(TrainingConfig(**options), preprocessor, CPU)
    learner.partial_fit(LocalData(rows, rows, rows), HopContext(0), DisclosurePolicy(30))
    counts = learner.get_state()["replay.target_histogram"][0]
    assert counts[counts > 0].min() >= 30
