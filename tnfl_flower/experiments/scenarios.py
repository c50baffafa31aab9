"""The paper's partitions of subjects into centers. Every subject stays in its split."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.splits import SPLITS, repartition
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower.experiments.config import Scenario
from tnfl_strategies.protocol.errors import TnflError

MAX_SKEWED_CENTERS = 10
MIN_CENTER_FRACTION = 300 / 21_600
MIN_TRAINING_SUBJECTS = 15
"""Training subjects in each center that a scenario creates."""
BAND_YEARS = 5
CENTER_SHIFT_SD, SAMPLE_NOISE_SD = 0.35, 0.12


def build_scenario(
    scenario: Scenario, dataset: Dataset, data_config: DataConfig, seed: int
) -> Dataset:
    """Return `dataset`, sorted by center and split, with the centers of `scenario`."""
    rng = np.random.default_rng(seed)
    if scenario == "natural":
        return dataset
    if scenario == "perturbed":
        return _perturb_features(dataset, rng)
    by_subject = dataset.metadata.groupby("subject_id")
    subjects = by_subject.agg(age=("age", "mean"), role=("role", "first"))
    subjects["is_training"] = subjects["role"] == SPLITS.index("train")
    center = (
        _assign_skewed_centers(subjects, rng)
        if scenario == "skewed"
        else _assign_age_bands(subjects, data_config)
    )
    if center.nunique() < 2:
        raise TnflError(
            f"There are too few subjects, or distinct ages, for the scenario {scenario!r}."
        )
    return repartition(
        dataset, dataset.metadata["subject_id"].map(center), seed, DisclosurePolicy()
    )


def _assign_skewed_centers(subjects: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Sizes decrease geometrically, to the fraction of the paper's smallest center."""
    training = subjects["is_training"].sum()
    center_count = int(np.clip(training // (3 * MIN_TRAINING_SUBJECTS), 1, MAX_SKEWED_CENTERS))
    candidates = np.linspace(0.05, 1, 951)[:, None] ** np.arange(center_count)
    candidates /= candidates.sum(1, keepdims=True)
    fractions = candidates[
        np.argmax(candidates[:, -1] >= max(MIN_CENTER_FRACTION, MIN_TRAINING_SUBJECTS / training))
    ]
    shuffled = subjects.iloc[rng.permutation(len(subjects))].groupby("role")
    position = (shuffled.cumcount() + 0.5) / shuffled["age"].transform("size")
    return position.map(lambda p: f"size-{np.searchsorted(fractions.cumsum(), p) + 1:02d}")


def _assign_age_bands(subjects: pd.DataFrame, data_config: DataConfig) -> pd.Series:
    """Five years wide or, in other units, a sixth of the range. Small bands are merged."""
    age = subjects["age"]
    sixth = float(f"{np.ptp(age) / 6:.1g}") or 1
    width = BAND_YEARS if data_config.target_unit == "years" else sixth
    band = age // width
    edges, band_size, remaining_count = [band.min()], 0, subjects["is_training"].sum()
    for band_index, count in subjects["is_training"].groupby(band).sum().items():
        band_size, remaining_count = band_size + count, remaining_count - count
        if min(band_size, remaining_count) >= MIN_TRAINING_SUBJECTS:
            edges, band_size = [*edges, band_index + 1], 0
    edges.append(band.max() + 1)
    names = [f"{low * width:g} to {high * width:g}" for low, high in pairwise(edges)]
    return pd.cut(band, edges, right=False, labels=names).astype(str)


def _perturb_features(dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Equation 33, in standard deviations of all training rows."""
    training = dataset.metadata["role"].to_numpy() == SPLITS.index("train")
    center, names = pd.factorize(dataset.metadata["center"])
    values = dataset.array.copy(order="F")
    for feature in values.T:
        if len(observed := feature[training & ~np.isnan(feature)]):
            shift = CENTER_SHIFT_SD * rng.standard_normal(len(names))[center]
            feature += observed.std() * (
                shift + SAMPLE_NOISE_SD * rng.standard_normal(len(dataset))
            )
    return replace(dataset, values=values)
