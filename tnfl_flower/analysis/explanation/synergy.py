"""Pair synergy (equation 29 of the TNFL paper), and the beam search for larger groups.

Ablation sets a feature to zero, which after scaling is its training mean.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tnfl_flower.analysis.config import Measure
from tnfl_flower.analysis.explanation.perturbation import (
    PerturbationEvaluator,
    compute_rms,
    subsample_rows,
)

SCREENING_ROW_COUNT, SEARCH_ROW_COUNT = 512, 256
EXACT_PAIR_COUNT = 250
REFINEMENT_FACTOR = 4
"""The middle stage has this multiple of the screening rows and of the exact pairs."""
BEAM_WIDTH, REPORTED_GROUP_COUNT, MAX_GROUP_SIZE = 8, 4, 8
MIN_RELATIVE_SYNERGY = 1e-5
"""As a fraction of the output's RMS. Smaller values are float32 rounding."""


@dataclass(frozen=True)
class FeatureAblation:
    """Outputs with features ablated. `groups` (n_groups, size) always indexes `candidates`."""

    evaluator: PerturbationEvaluator
    measure: Measure
    row_indices: Tensor
    candidates: Tensor

    def predict_ablated(self, groups: Tensor) -> Tensor:
        """Return the output without each group, of shape (n_groups, n_rows)."""
        features = self.candidates[groups]
        return self.evaluator.predict_perturbed(self.measure, self.row_indices, features)

    def predict_baseline(self) -> Tensor:
        """Return the output without ablation, of shape (n_rows,)."""
        projection = self.evaluator.projection[self.row_indices]
        return self.evaluator.compute_output(self.measure, projection)

    def compute_synergy(self, groups: Tensor) -> Tensor:
        """Return the members' single effects minus their joint effect, as (n_groups, n_rows).

        For a pair this is f11 - f10 - f01 + f00.
        """
        members, inverse = groups.unique(return_inverse=True)
        baseline = self.predict_baseline()
        single_effects = baseline - self.predict_ablated(members[:, None])
        synergy = self.predict_ablated(groups).sub_(baseline)
        for column in inverse.T:
            synergy += single_effects[column]
        threshold = MIN_RELATIVE_SYNERGY * compute_rms(baseline)
        return synergy.mul_(compute_rms(synergy)[:, None] > threshold)

    def subsample(self, row_count: int) -> FeatureAblation:
        """Return the same ablation on at most `row_count` rows."""
        return replace(self, row_indices=subsample_rows(self.row_indices, row_count))


def rank_pairs(ablation: FeatureAblation) -> pd.DataFrame:
    """Return all candidate pairs by descending RMS: screened, and the strongest on all rows.

    `direction` is the sign of the covariance of the synergy with the two features' product.
    """
    all_pairs = torch.combinations(torch.arange(len(ablation.candidates)))

    def evaluate_pairs(stage: FeatureAblation, indices: np.ndarray) -> pd.DataFrame:
        a, b = all_pairs[indices].T
        synergy = stage.compute_synergy(all_pairs[indices])
        x = stage.evaluator.inputs[stage.row_indices[:, None], stage.candidates].T
        product = x[a] * x[b]
        columns = {"a": a, "b": b, "mean": synergy.mean(1), "rms": compute_rms(synergy)}
        columns["direction"] = (synergy * (product - product.mean(1, keepdim=True))).sum(1).sign()
        table = pd.DataFrame({name: values.numpy() for name, values in columns.items()}, indices)
        table["rows"] = len(stage.row_indices)
        return table.sort_values("rms", ascending=False, kind="stable")

    table = evaluate_pairs(ablation.subsample(SCREENING_ROW_COUNT), np.arange(len(all_pairs)))
    middle = ablation.subsample(REFINEMENT_FACTOR * SCREENING_ROW_COUNT)
    for stage, factor in ((middle, REFINEMENT_FACTOR), (ablation, 1)):
        if len(stage.row_indices) > table["rows"].iloc[0]:
            count = factor * EXACT_PAIR_COUNT
            refined = evaluate_pairs(stage, table.index[:count].to_numpy(copy=True))
            table = pd.concat([refined, table[count:]])
    return table.sort_values("rms", ascending=False, kind="stable", ignore_index=True)


def search_groups(ablation: FeatureAblation) -> pd.DataFrame:
    """Return the best groups of each size, from a beam search that starts at the strongest pairs.

    A member's link is the RMS of its synergy with the group that it joins. `cohesion` is the
    geometric mean of the links, so that one strong pair cannot compensate for an inert member.
    """
    subsample, candidate_count = ablation.subsample(SEARCH_ROW_COUNT), len(ablation.candidates)
    beam, scores = torch.arange(candidate_count)[:, None], torch.zeros(candidate_count)
    single_effects = subsample.predict_baseline() - subsample.predict_ablated(beam)
    records = []
    for size in range(2, min(MAX_GROUP_SIZE, candidate_count) + 1):
        beam, scores = _extend_beam(beam, scores, subsample, single_effects)
        if not len(beam):
            break
        if size == 2:
            continue
        for i, synergy in enumerate(ablation.compute_synergy(beam[:REPORTED_GROUP_COUNT])):
            statistics = (scores[i] / (size - 1)).exp(), synergy.mean(), compute_rms(synergy)
            records.append((size, i + 1, beam[i].tolist(), *map(float, statistics)))
    return pd.DataFrame(records, columns=["size", "rank", "members", "cohesion", "mean", "rms"])


def _extend_beam(
    beam: Tensor, scores: Tensor, ablation: FeatureAblation, single_effects: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the best groups with one more member, and the sums of their log links."""
    size = beam.shape[1] + 1
    is_new = (beam[:, :, None] != torch.arange(len(ablation.candidates))).all(1)
    parent, member = (is_new.triu() if size == 2 else is_new).nonzero().T
    groups = torch.cat([beam[parent], member[:, None]], 1)
    before, after = ablation.predict_ablated(beam)[parent], ablation.predict_ablated(groups)
    links = compute_rms(single_effects[member] - before + after)
    threshold = MIN_RELATIVE_SYNERGY * compute_rms(ablation.predict_baseline())
    scores = scores[parent] + links.log().where(links > threshold, -torch.inf)
    order = scores.argsort(descending=True, stable=True)[: BEAM_WIDTH * size]
    # Several parents can yield the same group.
    unique_groups: dict[frozenset[int], int] = {}
    for i in order[scores[order].isfinite()].tolist():
        unique_groups.setdefault(frozenset(groups[i].tolist()), i)
    selected = list(unique_groups.values())[:BEAM_WIDTH]
    return groups[selected], scores[selected]
