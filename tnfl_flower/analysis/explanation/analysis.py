"""The explanation of one clock on one cohort: experts, features, pairs and groups."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tnfl_clients.clock import GLOBAL_MODEL_KEY, ClockModel
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.privacy.grouping import group_by_target
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower.analysis.config import ExplanationConfig, Measure
from tnfl_flower.analysis.explanation import features
from tnfl_flower.analysis.explanation.null import MIN_TEST_SUBJECTS, AdditiveNull
from tnfl_flower.analysis.explanation.perturbation import PerturbationEvaluator
from tnfl_flower.analysis.explanation.synergy import FeatureAblation, rank_pairs, search_groups
from tnfl_flower.analysis.multiple_testing import FALSE_DISCOVERY_RATE, adjust_p_values
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE
from tnfl_strategies.protocol.progress import ProgressCallback

MAX_TARGET_BINS = 8
MAX_TESTED_GROUP_SIZE = 4


@dataclass(frozen=True)
class Analysis:
    """Tables by feature name. Without experts, `routing` is empty and `expert` is None.

    `routing` has a row for each target bin, and a column for each expert, numbered from 1.
    """

    routing: pd.DataFrame
    expert: int | None
    young_limit: float
    influence: dict[Measure, pd.DataFrame]
    curves: pd.DataFrame
    trends: pd.DataFrame
    pairs: pd.DataFrame
    groups: pd.DataFrame


@torch.no_grad()
def analyze_clock(
    clock: ClockModel,
    dataset: Dataset,
    config: ExplanationConfig,
    progress: ProgressCallback,
    reference: Analysis | None = None,
) -> Analysis:
    """Explain `clock` on `dataset`. With `reference`, match its expert and run no tests."""
    names = np.array(clock.preprocessor.schema.features, object)
    inputs = clock.preprocessor.transform(dataset)
    evaluator = PerturbationEvaluator(_select_backbone(clock, dataset), inputs, len(names))
    if config.by not in evaluator.measures:
        raise TnflError("Only the backbone agemoe has experts. Rank this clock with --by age.")
    observed = dataset.metadata.reindex(columns=["age"])["age"].to_numpy(float)
    predicted = evaluator.compute_output("age", evaluator.projection).numpy()
    target = np.where(np.isnan(observed), predicted, observed)
    young_limit = float(np.quantile(target, 1 / 3)) if config.young is None else config.young
    if dataset[target <= young_limit].subject_count < MIN_CELL_SIZE:
        raise TnflError(f"Fewer than {MIN_CELL_SIZE} subjects are young. Increase --young.")
    if config.young is not None and young_limit >= target.max():
        raise TnflError(f"Everyone is young with --young {config.young:g}. Decrease it.")
    bins = group_by_target(target, dataset.subject_index, MAX_TARGET_BINS, DisclosurePolicy())
    bin_means = pd.Index([target[rows].mean() for rows in bins], name="age")
    routing, expert = pd.DataFrame(), None
    if "routing" in evaluator.measures:
        weights = evaluator.compute_routing_weights(evaluator.projection).numpy()
        experts = pd.RangeIndex(1, weights.shape[1] + 1, name="expert")
        routing = pd.DataFrame([weights[rows].mean(0) for rows in bins], bin_means, experts)
        expert = int((routing.iloc[-1] - routing.iloc[0]).idxmax())
        if reference and len(reference.routing) == len(routing):
            expert = match_expert(routing, reference.routing[reference.expert])
        evaluator.expert_index = expert - 1

    progress(f"  {len(names)} features")
    exact_count = max(config.candidate_count, config.get_top_count(len(names)))
    quantiles = features.compute_quantiles(evaluator)
    influence = {
        measure: features.compute_influence(evaluator, measure, quantiles, exact_count)
        for measure in evaluator.measures
    }
    plotted = influence[config.by].index[: features.CURVE_COUNT]
    curves = features.compute_response_curves(evaluator, config.by, quantiles, plotted)
    is_missing = np.isnan(dataset.select_features(names[plotted].tolist()))
    values = np.where(is_missing, np.nan, inputs.numpy()[:, plotted])
    trends = compute_bin_means(pd.DataFrame(values, None, names[plotted]), dataset, bins)
    candidates = {m: table.index[: config.candidate_count] for m, table in influence.items()}
    subgroups = {"everyone": np.arange(len(target)), "young": np.flatnonzero(target <= young_limit)}

    def build_ablation(measure: Measure, subgroup: str, by: Measure) -> FeatureAblation:
        row_indices = torch.tensor(subgroups[subgroup])
        return FeatureAblation(evaluator, measure, row_indices, torch.tensor(candidates[by]))

    def fit_null(rows: np.ndarray, by: Measure) -> AdditiveNull | None:
        rows = rows[~np.isnan(observed[rows])]
        if reference or dataset[rows].subject_count < MIN_TEST_SUBJECTS or not np.ptp(target[rows]):
            return None
        ranges = (quantiles[:, -1] - quantiles[:, 0]).clamp(min=0.1)
        slopes = torch.tensor(influence["age"]["influence"].sort_index().to_numpy()) / ranges
        x = inputs[rows, : len(names)]
        return AdditiveNull(x[:, candidates[by].tolist()], x @ slopes, dataset.metadata.iloc[rows])

    progress(f"  {math.comb(len(candidates['age']), 2)} pairs")
    nulls = {(name, m): fit_null(rows, m) for name, rows in subgroups.items() for m in influence}
    pairs = rank_pairs(build_ablation("age", "everyone", config.by))
    pairs = _test_pairs(pairs, nulls["everyone", config.by], names[candidates[config.by]])
    progress(f"  {len(nulls)} searches for groups")
    groups = []
    for (subgroup, measure), null in nulls.items():
        table = search_groups(build_ablation(measure, subgroup, measure))
        table = _test_groups(table, null, names[candidates[measure]])
        groups.append(table.assign(measure=measure, people=subgroup))
    return Analysis(
        routing,
        expert,
        young_limit,
        {measure: table.set_axis(names[table.index]) for measure, table in influence.items()},
        curves.assign(feature=names[curves["feature"]]),
        trends.set_axis(bin_means).melt(None, None, "feature", "mean", ignore_index=False).dropna(),
        pairs,
        pd.concat([table for table in groups if len(table)] or groups, ignore_index=True),
    )


def match_expert(routing: pd.DataFrame, reference: pd.Series) -> int:
    """Return the expert whose routing profile is nearest to the profile `reference`."""
    return int(routing.sub(reference.to_numpy(), axis=0).pow(2).sum().idxmin())


def compute_bin_means(
    values: pd.DataFrame, dataset: Dataset, bins: list[np.ndarray]
) -> pd.DataFrame:
    """Return the mean of each column in each bin of row indices.

    A mean is NaN unless enough subjects in the bin differ from the column's median, because the
    mean of a sparse feature would otherwise disclose its few carriers' values.
    """
    is_carrier = values.notna() & (values != values.median())
    subjects = pd.Series(dataset.subject_index)
    counts = [is_carrier.iloc[rows].groupby(subjects).any().sum() for rows in bins]
    means = pd.DataFrame([values.iloc[rows].mean() for rows in bins])
    return means.where(pd.DataFrame(counts) >= MIN_CELL_SIZE)


def _select_backbone(clock: ClockModel, dataset: Dataset) -> Backbone:
    is_global = GLOBAL_MODEL_KEY in clock.models
    keys = {GLOBAL_MODEL_KEY} if is_global else set(dataset.get_metadata_column("center"))
    if len(keys) > 1:
        raise TnflError("This file has a clock for each center. Pass the rows of one center.")
    if not isinstance(model := clock.models[keys.pop()], Backbone):
        raise TnflError(f"A model of the type {type(model).__name__} cannot be explained.")
    return model


def _test_pairs(pairs: pd.DataFrame, null: AdditiveNull | None, names: np.ndarray) -> pd.DataFrame:
    """A pair is confirmed if its interaction is significant and has the clock's direction."""
    direction = pairs.pop("direction")
    if null and len(pairs):
        pairs = pairs.join(null.test_stepwise(torch.tensor(pairs[["a", "b"]].to_numpy())))
        pairs["q"] = adjust_p_values(pairs["p"].to_numpy())
        has_same_sign = direction == np.sign(pairs["coefficient"])
        pairs["confirmed"] = has_same_sign & (pairs["q"] <= FALSE_DISCOVERY_RATE)
    pairs = pairs.assign(a=names[pairs["a"]], b=names[pairs["b"]])
    return pairs.rename(columns={"a": "feature_a", "b": "feature_b"})


def _test_groups(table: pd.DataFrame, null: AdditiveNull | None, names: np.ndarray) -> pd.DataFrame:
    """The search selects among all groups of a size, so `q` is Bonferroni's over all of them."""
    if null:
        table = table.assign(p=np.nan, q=np.nan)
        for size, groups in table[table["size"] <= MAX_TESTED_GROUP_SIZE].groupby("size"):
            p = null.test_groups(torch.tensor(groups["members"].tolist()))["p"].to_numpy()
            q = (p * math.comb(len(names), size)).clip(max=1)
            table.loc[groups.index, ["p", "q"]] = np.c_[p, q]
    return table.assign(members=[tuple(names[members]) for members in table["members"]])
