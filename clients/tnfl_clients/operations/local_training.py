"""The computation that a site performs on its rows in each hop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.splits import Split
from tnfl_clients.hardware import seed_torch
from tnfl_clients.learners.gaussian_replay import GaussianReplay
from tnfl_clients.learners.learner import HopContext, LocalData, create_learner
from tnfl_clients.learners.replay import ReplayGenerator
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.fitting import fit_preprocessor
from tnfl_clients.preprocessing.preprocessor import PreparedDataset, Preprocessor
from tnfl_clients.preprocessing.rare_values import select_training_values
from tnfl_clients.privacy.auc_budget import estimate_hop_auc, list_refit_limits
from tnfl_clients.privacy.grouping import subsample_subjects
from tnfl_clients.privacy.membership_inference import (
    Attack,
    average_by_subject,
    enforce_auc_limit,
    exceeds_auc_limit,
    requires_refit,
    run_membership_inference,
)
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import deserialize_arrays, serialize_arrays
from tnfl_clients.site import Site
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.messages import (
    HopRequest,
    HopResponse,
    LocalTrainingRequest,
    MembershipInferenceResult,
)

MAX_AUDITED_SUBJECTS = 400
"""Applies to members and to non-members separately."""
type Scorer = Callable[[PreparedDataset], Tensor]


def train_local_model(site: Site, request: LocalTrainingRequest) -> HopResponse:
    """Train the `local` baseline on this site's rows only."""
    config = TrainingConfig.model_validate_json(request.settings)
    shared = Preprocessor.from_bytes(request.preprocessor)
    update = {"subject_count": site.center.get_split("train").subject_count}
    preprocessor = replace(shared, schema=shared.schema.model_copy(update=update))
    with seed_torch(config.seed, site.center.name):
        learner = create_learner(config, preprocessor, site.device)
        learner.partial_fit(_prepare_data(site, preprocessor), HopContext(), site.policy)
    return HopResponse(public_output=serialize_arrays(learner.export_model().get_state()))


def update_statistics(
    site: Site, hop: HopRequest, config: TrainingConfig, received: bytes | None, is_last: bool
) -> tuple[HopResponse, bytes]:
    """Return a response and the updated statistics or, on the last hop, the preprocessor."""
    statistics = FeatureStatistics.from_bytes(received) if received else FeatureStatistics()
    if _is_first_visit(hop):
        train, include_logs = site.center.get_split("train"), config.preset == "default"
        policy = _get_run_policy(site, config)
        is_kept = site.center.data_config.is_kept
        statistics = statistics.accumulate(train, hop.plan.features, include_logs, policy, is_kept)
    if is_last:
        fitted = fit_preprocessor(statistics, hop.plan.features, config, site.center.data_config)
        return HopResponse(), Preprocessor.from_fitted(fitted).to_bytes()
    return HopResponse(), statistics.to_bytes()


def update_model(
    site: Site, hop: HopRequest, config: TrainingConfig, received: bytes | None, is_last: bool
) -> tuple[HopResponse, bytes]:
    """Return a response and the learner's updated state or, on the last hop, only the model's.

    Raises `TnflError` if that state exceeds the limit on membership inference.
    """
    preprocessor = Preprocessor.from_bytes(hop.preprocessor)
    data, policy = _prepare_data(site, preprocessor), _get_run_policy(site, config)
    route_fraction = 1.0 if is_last else hop.index / (len(hop.plan.route) - 1)
    context = HopContext(route_fraction, _is_first_visit(hop))
    train = site.center.get_split("train")
    members = _sample_subjects(train)
    can_refit = config.uses_closed_form and context.is_first_visit
    for max_auc in list_refit_limits(policy.max_auc) if can_refit else [policy.max_auc]:
        learner = create_learner(config, preprocessor, site.device)
        if received:
            learner.set_state(deserialize_arrays(received))
        learner.partial_fit(data, context, replace(policy, max_auc=max_auc))
        model, replay = learner.export_model(), learner.replay
        attack = partial(_attack, site, preprocessor, model, None if is_last else replay, members)
        audit = attack(site.center.validation)
        # Calibration rows must not select the fit, unless the alternative is to stop the run.
        if (
            not can_refit
            or policy.max_auc == 1
            or not (
                exceeds_auc_limit(audit, members.subject_count, policy)
                or requires_refit(
                    attack(site.center.get_split("tune")), members.subject_count, policy
                )
            )
        ):
            break
    if site.on_hop_end:
        site.on_hop_end(preprocessor, model, site.device)
    expected_auc = estimate_hop_auc(
        len(preprocessor.schema.features),
        train.subject_count,
        replay.subject_count if isinstance(replay, GaussianReplay) else train.subject_count,
        policy.max_auc,
        uses_closed_form=config.uses_closed_form,
        is_release=is_last,
    )
    enforce_auc_limit(expected_auc, audit, members.subject_count, policy)
    payload = serialize_arrays(model.get_state()) if is_last else learner.to_bytes()
    rate = learner.replay_acceptance_rate
    return HopResponse(audit=audit, replay_kept=rate, expected_auc=expected_auc), payload


def compute_attack_scores(
    model: Backbone,
    replay: ReplayGenerator | None,
    members: PreparedDataset,
    non_members: PreparedDataset,
) -> dict[Attack, tuple[np.ndarray, np.ndarray]]:
    """Return the membership scores of the subjects in `members` and `non_members`, by attack."""

    def score_by_error(rows: PreparedDataset) -> Tensor:
        return -(model.predict(rows.inputs) - rows.target).abs()

    scorers: dict[Attack, Scorer] = {"clock": score_by_error}
    if replay:
        scorers["memory"] = replay.score_samples

    def score_subjects(scorer: Scorer, rows: PreparedDataset) -> np.ndarray:
        return average_by_subject(scorer(rows).cpu().numpy(), rows.subject_index)

    return {
        attack: (score_subjects(scorer, members), score_subjects(scorer, non_members))
        for attack, scorer in scorers.items()
    }


def prepare_training_rows(site: Site, preprocessor: Preprocessor) -> PreparedDataset:
    """Return the site's training rows, without the rare values that its policy suppresses."""
    train, features = site.center.get_split("train"), preprocessor.schema.features
    return preprocessor.prepare(select_training_values(train, features, site.policy), site.device)


def _attack(
    site: Site,
    preprocessor: Preprocessor,
    model: Backbone,
    replay: ReplayGenerator | None,
    members: Dataset,
    non_members: Dataset,
) -> MembershipInferenceResult | None:
    """Return the strongest attack's result, or None if `non_members` has too few subjects."""
    if non_members.subject_count < site.policy.min_cell_size:
        return None
    datasets = members, _sample_subjects(non_members)
    rows = (preprocessor.prepare(dataset, site.device) for dataset in datasets)
    return run_membership_inference(compute_attack_scores(model, replay, *rows), site.policy)


def _sample_subjects(dataset: Dataset) -> Dataset:
    return dataset[subsample_subjects(dataset.subject_index, MAX_AUDITED_SUBJECTS)]


def _get_run_policy(site: Site, config: TrainingConfig) -> DisclosurePolicy:
    """Return the site's policy with the plan's `max_auc`, if that is lower."""
    return replace(site.policy, max_auc=min(site.policy.max_auc, config.auc_limit))


def _is_first_visit(hop: HopRequest) -> bool:
    return hop.plan.route.index(hop.plan.route[hop.index]) == hop.index


def _prepare_data(site: Site, preprocessor: Preprocessor) -> LocalData:
    def prepare_split(first: Split, last: Split | None = None) -> PreparedDataset:
        return preprocessor.prepare(site.center.get_split(first, last), site.device)

    return LocalData(
        prepare_training_rows(site, preprocessor),
        prepare_split("tune"),
        prepare_split("tune", "calibrate"),
    )
