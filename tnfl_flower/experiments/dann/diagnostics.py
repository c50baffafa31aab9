"""Tables that describe a search: inner errors, loss curves, linear probes and selected genes."""

import warnings

import numpy as np
import pandas as pd
import torch

from tnfl_dann.trainer import CURVE_NAMES, select_monitored_rows
from tnfl_flower.analysis.biology.annotations import FeatureAnnotations
from tnfl_flower.experiments.dann.fitting import DannSearchResult, compute_mean_error

DIAGNOSTIC_TABLES = ("candidates", "curves", "probes", "genes", "enrichment")


def compute_diagnostics(
    search: DannSearchResult, annotations: FeatureAnnotations | None
) -> dict[str, pd.DataFrame]:
    """Return those of `DIAGNOSTIC_TABLES` that have rows."""
    genes = _tabulate_genes(search)
    tables = {
        "candidates": _tabulate_candidates(search),
        "curves": _tabulate_curves(search),
        "probes": _tabulate_probes(search),
        "genes": genes,
    }
    if annotations and len(genes):
        consensus = genes["feature"][genes["consensus"]].tolist()
        background = search.training_set.preprocessor.schema.features
        tables["enrichment"] = annotations.compute_enrichment(consensus, background)
    return {name: table for name, table in tables.items() if len(table)}


def score_probe(
    latent: np.ndarray, classes: np.ndarray, subject_ids: np.ndarray, seed: int
) -> tuple[float, float]:
    """Return a linear probe's balanced accuracy on held-out subjects, and with permuted labels."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score

    rng = np.random.default_rng(seed)
    _, first_rows, subject_indices = np.unique(subject_ids, return_index=True, return_inverse=True)
    # Every other subject of each class trains, so that small classes occur in both splits.
    order = np.lexsort((rng.random(len(first_rows)), classes[first_rows]))
    mask = (order.argsort() % 2 == 0)[subject_indices]
    if len(set(classes[mask])) < 2 or len(set(classes[~mask])) < 2:
        return np.nan, np.nan
    latent = (latent - latent.mean(0)) / (latent.std(0) + 1e-6)

    def compute_accuracy(labels: np.ndarray) -> float:
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(class_weight="balanced", tol=1e-3).fit(latent[mask], labels)
            return float(balanced_accuracy_score(classes[~mask], model.predict(latent[~mask])))

    return compute_accuracy(classes[mask]), compute_accuracy(rng.permutation(classes[mask]))


def _tabulate_candidates(search: DannSearchResult) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "model": candidate.name,
            "alpha": float(candidate.alpha),
            "filter": candidate.has_filter,
            "inner_error": compute_mean_error(models),
            "best_epoch": np.mean([model.epoch for model in models]),
            "chosen": candidate == search.selected,
        }
        for candidate, models in search.candidates.items()
    )


def _tabulate_curves(search: DannSearchResult) -> pd.DataFrame:
    """Return means over the folds that were still training in each epoch."""
    columns = [*CURVE_NAMES, *(f"r2_{name}" for name in search.training_set.attributes)]
    histories = {
        (candidate.name, fold): pd.DataFrame(
            model.history.numpy(), range(1, len(model.history) + 1), columns
        )
        for candidate, models in search.candidates.items()
        for fold, model in enumerate(models)
    }
    table = pd.concat(histories, names=["model", "fold", "epoch"])
    return table.groupby(["model", "epoch"], sort=False).mean().reset_index()


def _tabulate_probes(search: DannSearchResult) -> pd.DataFrame:
    """Return the mean probe accuracy over folds, on the latents of each fold's training rows."""
    training_set, seed, records = search.training_set, search.config.seed, []
    rows = select_monitored_rows(len(training_set.x)).numpy()
    subject_ids = training_set.metadata["subject_id"].to_numpy()[rows]
    for candidate, models in search.candidates.items():
        for name, classes in training_set.attributes.items():
            for train_mask, model in zip(search.train_masks[:, rows], models, strict=True):
                mask = train_mask & (classes[rows] >= 0)
                arrays = model.latent.numpy()[mask], classes[rows][mask], subject_ids[mask]
                records.append((candidate.name, name, *score_probe(*arrays, seed)))
    table = pd.DataFrame(records, columns=["model", "attribute", "accuracy", "permuted"])
    return table.groupby(["model", "attribute"], sort=False).mean().dropna().reset_index()


def _tabulate_genes(search: DannSearchResult) -> pd.DataFrame:
    """Return the features that any fold's filter selects, with each fold's gate and rank.

    If the clock has no filter, the filters are those of the best candidate that has one.
    """
    filtered = [models for candidate, models in search.candidates.items() if candidate.has_filter]
    if not filtered:
        return pd.DataFrame()
    has_filter = search.selected.has_filter
    models = search.final_models if has_filter else min(filtered, key=compute_mean_error)
    features = pd.Index(search.training_set.preprocessor.schema.features, name="feature")
    values = torch.stack([model.gates for model in models if model.gates is not None], 1)
    gates = pd.DataFrame(values.numpy(), features, range(1, len(models) + 1))
    is_selected = gates > search.config.build_hyperparameters().filter_threshold
    ranks = gates.rank(ascending=False, method="min").astype(int)
    counts = is_selected.sum(axis=1)
    table = pd.DataFrame(
        {"gate": gates.mean(axis=1), "folds": counts, "consensus": counts == len(models)}
    )
    table = table.join([gates.add_prefix("gate_"), ranks.add_prefix("rank_")])[counts > 0]
    return table.sort_values("gate", ascending=False, kind="stable").reset_index()
