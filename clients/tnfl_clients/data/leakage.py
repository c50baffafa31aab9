"""Checks for data that would make a clock's test error optimistic or its scaling wrong.

Each check raises or records an error that names the option which overrules it.
"""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.identifiers import detect_identifier_type
from tnfl_clients.data.source import AnnotatedAssay
from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.table import MISSING_VALUE_TOKENS, normalize_header
from tnfl_strategies.protocol.errors import format_names

MIN_SAMPLES, MAX_SAMPLES, MAX_FEATURES = 20, 500, 100
"""The checks need `MIN_SAMPLES`, and examine evenly spaced subsets of larger data."""
PROXY_CORRELATION, HINTED_PROXY_CORRELATION = 0.97, 0.8
MIN_SUBJECT_SIMILARITY, MIN_PAIRS = 0.2, 5
MAX_EXPLAINED_VARIANCE = 0.05
"""Fraction of the target's variance that scaling within centers may remove."""
_AGE_HINT = re.compile(r"^age|age\d?$|bi?rth|born|y(?:ea)?rs?$|clock|horvath|hannum|decade")
_FOLLOW_UP = re.compile(
    r".*(?:followup|survival|(?:time|days|months|years)to(?:death|event|diagnosis|last)|permth).*"
    r"|(?:os|pfs|pfi|dfs|dss|rfs|fu|surv|event|censor(?:ing)?)(?:time|days|months|years)|tte"
)
_EVENT = re.compile(r"event|status|dead|death|died|censored|mortstat")


def validate_target(
    source: AnnotatedAssay, targets: pd.Series, config: DataConfig, report: ValidationReport
) -> None:
    """Reject a binary target and a follow-up time, which a regression clock cannot model."""
    if config.predicts_age:
        return
    key = normalize_header(config.target)
    has_event = any(_EVENT.fullmatch(normalize_header(header)) for header in source.headers)
    if targets.isin([0, 1]).all() or (targets.nunique() == 2 and len(targets) >= MIN_SAMPLES):
        report.add_error(
            f"The target {config.target!r} is binary. A clock is a regression on a continuous "
            "target, and its predictions would not be probabilities. Relate a clock to a binary "
            "outcome with `tnfl associate`."
        )
    elif not config.is_kept(config.target) and (
        _FOLLOW_UP.fullmatch(key) or (has_event and key in ("time", "duration", "days", "months"))
    ):
        report.add_error(
            f"The target {config.target!r} is a follow-up time, and training would treat censored "
            "subjects as events. Use `tnfl associate --time`. If no time is censored, pass "
            f"--keep {config.target}."
        )


def validate_target_proxies(
    source: AnnotatedAssay, dataset: Dataset, config: DataConfig, report: ValidationReport
) -> None:
    """Reject columns of a user's table that are derived from the target, by their values."""
    if len(dataset) < MIN_SAMPLES or detect_identifier_type(dataset.features):
        return
    subset = dataset[:: len(dataset) // MAX_SAMPLES + 1]
    values, targets = np.asfortranarray(subset.array), subset.target
    correlations = _compute_correlations(values, targets)
    unexplained = 1 - correlations**2
    # If the whole panel is this informative, as across newborns and adults, no column stands out.
    panel_level = np.sort(unexplained)[min(4, len(unexplained) // 2)]
    proxies = []
    for index in np.flatnonzero(correlations > 0.5):
        name, is_present = dataset.features[index], ~np.isnan(values[:, index])
        column = values[is_present, index]
        is_year = column.min() > 1880 and column.max() < 2040 and not (column % 1).any()
        is_hinted = is_year or bool(config.predicts_age and _AGE_HINT.search(name.casefold()))
        is_outlier = (
            correlations[index] > PROXY_CORRELATION and unexplained[index] < panel_level / 3
        )
        if not config.is_kept(name) and (
            is_outlier
            or (is_hinted and correlations[index] > HINTED_PROXY_CORRELATION)
            or _is_function_of_target(column, targets[is_present])
        ):
            proxies.append(name)
    if proxies:
        report.add_error(
            f"In {source.name}, {format_names(proxies)} seems to be derived from {config.target}, "
            "so it gives the target away and the test error would be optimistic. Exclude it with "
            "--ignore, or pass --keep if it is a measurement."
        )


def validate_subjects(
    source: AnnotatedAssay, dataset: Dataset, config: DataConfig, report: ValidationReport
) -> None:
    """Reject repeated samples of a subject that `subject_id` does not connect."""
    if len(dataset) < MIN_SAMPLES or "subject_id" in config.labels:
        return
    features = dataset.features[:: len(dataset.features) // MAX_FEATURES + 1]
    metadata = dataset.metadata.reset_index(drop=True)
    candidates = source.read_unused_metadata().loc[dataset.metadata.index].reset_index(drop=True)
    candidates = candidates.mask(candidates.isin(MISSING_VALUE_TOKENS))
    numeric_ids = _select_integer_columns(dataset) if source.assay.is_user_table else {}
    pairs = {
        name: _pair_samples(metadata, column)
        for name, column in (*candidates.items(), *numeric_ids.items())
    }
    pairs = {name: rows for name, rows in pairs.items() if rows.shape[1] >= MIN_PAIRS}
    source.subject_candidates = list(pairs)
    has_subject_ids = not metadata["subject_id"].equals(metadata["sample_id"])
    if has_subject_ids and not pairs:
        return
    features = [name for name in features if name not in pairs]
    if not features:
        return
    profiles = _compute_profiles(dataset, features)
    is_overruled = False
    for name, (first, second) in pairs.items():
        similarities = (profiles[first] * profiles[second]).sum(1)
        standard_error = 1 / np.sqrt(len(first) * len(features))
        if similarities.mean() < max(MIN_SUBJECT_SIMILARITY, 5 * standard_error):
            continue
        # A batch also has similar values, but its samples differ in sex and in the target.
        sex_mismatch, target_mismatch = _compare_labels(dataset, first, second)
        is_same_subject = target_mismatch < 0.25 or (
            name not in numeric_ids and (sex_mismatch == 0 or similarities.mean() > 0.5)
        )
        if not is_same_subject or sex_mismatch > 0.1:
            continue
        if config.is_kept(name):
            is_overruled = True
            continue
        report.add_error(
            f"In {source.name}, samples that share a value of {name!r} resemble each other as "
            "samples of one subject do, so the test error would be optimistic. Pass "
            f"--label subject_id={name}, or --keep {name} if it identifies no subject."
        )
        return
    if not (has_subject_ids or is_overruled or config.is_kept("sample_id", "subject_id")):
        first, second = _find_outlying_neighbors(dataset, profiles)
        if len(first) >= MIN_PAIRS and np.fmax(*_compare_labels(dataset, first, second)) < 0.25:
            sample_ids = metadata["sample_id"].to_numpy()
            report.add_error(
                f"In {source.name}, many samples resemble one other sample as repeats of a subject "
                "do, so the test error would be optimistic. Add a subject_id column, or pass "
                "--keep sample_id if each sample is from another subject.",
                f"See samples {format_names([sample_ids[first[0]], sample_ids[second[0]]])}.",
            )


def validate_center_confounding(
    centers: Sequence[SiteDataset], config: DataConfig, report: ValidationReport
) -> None:
    """Reject tissues and standardizations that remove the centers' difference in the target."""
    if len(centers) < 2:
        return
    metadata = pd.concat([center.dataset.metadata for center in centers], ignore_index=True)
    targets = metadata["age"]
    if "tissue" in metadata and not config.is_kept("tissue", config.labels.get("tissue", "")):
        tissues = metadata["tissue"].fillna("")
        centers_by_tissue = metadata["center"].groupby(tissues).agg(set)
        words = {name: set(re.findall(r"[^\W_]+", name)) for name in centers_by_tissue.index}
        is_nested = tissues.groupby(metadata["center"]).nunique().max() == 1
        suspects = {
            name
            for a, b in combinations(words, 2)
            if not centers_by_tissue[a] & centers_by_tissue[b]
            and (is_nested or (a and b and (words[a] <= words[b] or words[b] <= words[a])))
            for name in (a, b)
        }
        is_suspect = tissues.isin(suspects)
        if suspects and _explains_target(targets[is_suspect], tissues[is_suspect]):
            report.add_error(
                f"The tissues {format_names(sorted(suspects))} cannot be told apart from the "
                f"centers, which differ in {config.target}. Scaling within each tissue would "
                "remove that difference. Use one spelling for each tissue, or pass --ignore "
                "tissue, or --keep tissue if the tissues do differ."
            )
    standardized = [center.name for center in centers if _is_standardized(center.dataset)]
    groups = metadata["center"].where(metadata["center"].isin(standardized), "")
    is_kept = config.is_kept("center", config.labels.get("center", ""))
    if standardized and not is_kept and _explains_target(targets, groups):
        report.add_error(
            f"The features at {format_names(standardized)} were standardized within the center, "
            f"which removes the centers' difference in {config.target}. Provide the values before "
            "that step, or pass --keep center."
        )


def _is_standardized(dataset: Dataset) -> bool:
    """Return whether the feature means are far closer to 0 than sampling would leave them."""
    if len(dataset) < MIN_SAMPLES or len(dataset.features) < 5 or dataset.value_type != "as given":
        return False
    values = dataset.select_features(dataset.features[:: len(dataset.features) // 20 + 1])
    # Each sum over its standard error, which is about standard normal if the true mean is 0.
    norms = np.sqrt(np.nansum(np.square(values, dtype=float), 0))
    scores = np.abs(np.nansum(values, 0, float))[norms > 0] / norms[norms > 0]
    return len(scores) >= 5 and bool(np.quantile(scores, 0.75) < 0.15)


def _explains_target(targets: pd.Series, groups: pd.Series) -> bool:
    explained = targets.groupby(groups).transform("mean").var()
    return bool(explained > MAX_EXPLAINED_VARIANCE * targets.var())


@np.errstate(all="ignore")
def _compute_correlations(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each column's absolute correlation with `targets`, or 0 if it has too few values."""
    is_present = ~np.isnan(values)
    counts, weights = is_present.sum(0), is_present.astype(np.float32)
    centered = np.where(is_present, values - np.nansum(values, 0) / counts, 0).astype(np.float32)
    targets = (targets - targets.mean()).astype(np.float32)
    target_squares = targets**2 @ weights - (targets @ weights) ** 2 / counts
    correlations = targets @ centered / np.sqrt(np.square(centered).sum(0) * target_squares)
    return np.where((counts >= MIN_SAMPLES) & np.isfinite(correlations), np.abs(correlations), 0)


def _is_function_of_target(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether `values` are a monotonic function of `targets`, such as age groups."""
    if len(np.unique(targets)) < MIN_SAMPLES / 2:
        return False
    return any(
        (np.diff(sign * values[np.lexsort((sign * values, targets))]) >= 0).all()
        for sign in (1, -1)
    )


def _select_integer_columns(dataset: Dataset) -> dict[str, pd.Series]:
    """Return the few columns of integers among measurements. They can be subject numbers."""
    if not isinstance(dataset.values, np.ndarray):
        return {}
    subset = np.nan_to_num(dataset.values[:: len(dataset) // 100 + 1])
    indices = np.flatnonzero(~(subset % 1).any(0))
    if len(indices) > min(20, len(dataset.features) / 5):
        return {}
    return {dataset.features[index]: pd.Series(dataset.values[:, index]) for index in indices}


def _pair_samples(metadata: pd.DataFrame, column: pd.Series) -> np.ndarray:
    """Return row pairs (2, n_pairs) of different subjects with one center and `column` value."""
    if column.nunique() < max(MIN_PAIRS, column.count() / 25):
        return np.zeros((2, 0), int)
    previous = metadata.index.to_series().groupby([metadata["center"], column]).shift().dropna()
    pairs = np.array([previous.index, previous], int)
    subject_ids = metadata["subject_id"].to_numpy()
    return pairs[:, subject_ids[pairs[0]] != subject_ids[pairs[1]]]


@np.errstate(all="ignore")
def _compute_profiles(dataset: Dataset, features: list[str]) -> np.ndarray:
    """Return unit vectors of standardized residuals, given center, tissue and target."""
    values, targets = dataset.select_features(features), dataset.target
    values = np.log1p(values) if dataset.value_type in ("counts", "tpm") else values
    profiles = np.zeros(values.shape, np.float32)
    for rows in dataset.group_by_center_and_tissue():
        if len(rows) >= MIN_SAMPLES / 2:
            group = values.T.take(rows, 1).T
            is_missing = np.isnan(group)
            group[is_missing] = 0
            group -= group.sum(0) / (len(rows) - is_missing.sum(0)).clip(1)
            group[is_missing] = 0
            direction = (targets[rows] - targets[rows].mean()).astype(np.float32)
            direction /= max(np.linalg.norm(direction), 1e-9)
            group -= np.outer(direction, direction @ group)
            group /= np.sqrt(np.einsum("ij,ij->j", group, group) / len(rows)).clip(1e-30)
            group = group.clip(-3, 3)
            profiles[rows] = group / np.linalg.norm(group, axis=1, keepdims=True).clip(1e-9)
    return profiles


def _compare_labels(dataset: Dataset, first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return how much paired samples differ in sex and in the target, where 1 is as at random.

    A value is NaN if the label does not vary within centers.
    """
    centers = dataset.get_metadata_column("center")
    is_first_sex = pd.factorize(dataset.get_metadata_column("sex"))[0] == 0
    labels = pd.DataFrame({"sex": is_first_sex, "target": dataset.target}, dtype=float)
    expected = 2 * labels.groupby(centers).transform("var").iloc[first].mean()
    differences = labels.to_numpy()[first] - labels.to_numpy()[second]
    sex_mismatch, target_mismatch = np.square(differences).mean(0) / expected.where(expected > 0)
    return sex_mismatch, target_mismatch


def _find_outlying_neighbors(dataset: Dataset, profiles: np.ndarray) -> np.ndarray:
    """Return row pairs whose similarity is an outlier, in centers where a third have one."""
    pairs = [np.zeros((2, 0), int)]
    for rows in dataset.group_by_center_and_tissue():
        if len(rows) >= 2 * MIN_SAMPLES:
            queries = rows[:: len(rows) // 50 + 1]
            similarities = profiles[queries] @ profiles[rows].T
            similarities[queries[:, None] == rows] = -1
            ranked = -np.partition(-similarities, (0, 9), 1)
            # The tenth neighbor is another subject unless subjects have over ten samples.
            is_outlier = (1 - ranked[:, 0] < (1 - ranked[:, 9]) / 2) & (
                ranked[:, 0] - ranked[:, 9] > 0.3
            )
            if is_outlier.mean() > 1 / 3:
                pairs.append(np.array([queries, rows[similarities.argmax(1)]])[:, is_outlier])
    return np.concatenate(pairs, 1)
