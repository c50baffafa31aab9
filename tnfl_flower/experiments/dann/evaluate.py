"""`tnfl dann evaluate`: scores on studies that are held out of training and model selection."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.splits import concatenate_centers
from tnfl_clients.hardware import limit_threads
from tnfl_clients.io.registry import DataSource
from tnfl_flower.experiments.dann.config import BaselineConfig, DannArguments, HoldoutConfig
from tnfl_flower.experiments.dann.diagnostics import DIAGNOSTIC_TABLES, compute_diagnostics
from tnfl_flower.experiments.dann.fitting import DannSearchResult
from tnfl_flower.experiments.dann.report import build_evaluation_page
from tnfl_flower.experiments.dann.run import (
    SELECTED_MODEL,
    DannRun,
    predict_models,
    resolve_studies,
    score_predictions,
    tabulate_predictions,
)
from tnfl_flower.reporting.findings import Findings
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress


def dann_evaluate(
    data: DataSource,
    *,
    samples: DataSource | None = None,
    held_out: Sequence[str] | None = None,
    together: bool = False,
    rivals: Sequence[str] | None = None,
    gene_sets: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[DannArguments],
) -> Findings:
    """Score the DANN and baselines on held-out studies, with all settings selected without them.

    Parameters
    ----------
    data : path or DataFrame
        A data file, a directory with one file for each study, or a table.
    samples : path or DataFrame, optional
        A sample sheet, joined by id.
    held_out : sequence of str, optional
        The studies to hold out, each in turn. By default, all with 5 or more subjects.
    together : bool, default False
        Hold them out all at once.
    rivals : sequence of str, optional
        Baseline models. By default, all that are installed.
    gene_sets : path or sequence of paths, optional
        GMT files in which the filter's consensus genes are tested for enrichment.
    out : path, optional
        Output directory. With it, an interrupted call resumes when it is repeated.
    overwrite : bool, default False
        Replace existing results in `out`.
    progress : callable, optional
        Receives each progress line.
    **options
        The model, data and hardware options of `tnfl dann evaluate`, as in `DannArguments`.

    Returns
    -------
    Findings
        The tables `summary`, `scores`, `folds` and `predictions`, and the diagnostic tables.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or training diverges.
    """
    run = DannRun(
        "dann_evaluate",
        out,
        overwrite,
        progress,
        options,
        data=data,
        samples=samples,
        gene_sets=gene_sets,
    )
    holdout = HoldoutConfig.from_options({"held_out": held_out, "together": together})
    baseline_names = BaselineConfig.from_options({"rivals": rivals}).resolve_names()
    run.validate_outputs(["summary", "scores", "folds", "predictions", *DIAGNOSTIC_TABLES])
    parts = defaultdict(list)
    with limit_threads(run.hardware.threads):
        dataset = concatenate_centers(run.load_studies())
        annotations = run.load_annotations(dataset.features)
        for studies in _list_test_sets(dataset, holdout, progress):
            progress(f"Without {(name := ', '.join(studies))}")
            test_mask = dataset.metadata["center"].isin(studies).to_numpy()
            search, test = run.fit(dataset[~test_mask]), dataset[test_mask]
            predictions = predict_models(search, baseline_names, test)
            for model, by_fold in _predict_by_fold(search, test).items():
                predictions.setdefault(model, np.mean(by_fold, 0))
                for fold, prediction in enumerate(by_fold, 1):
                    table = tabulate_predictions(test, {model: prediction})
                    parts["folds"].append(table.assign(fold=fold))
            parts["predictions"].append(tabulate_predictions(test, predictions))
            for key, table in compute_diagnostics(search, annotations).items():
                parts[key].append(table.assign(held_out=name)[["held_out", *table]])
    tables = {key: pd.concat(part, ignore_index=True) for key, part in parts.items()}
    folds = score_groups(tables["folds"], ["model", "study", "fold"])
    tables["folds"] = folds[folds["model"] != SELECTED_MODEL].reset_index(drop=True)
    tables["scores"] = score_groups(tables["predictions"], ["model", "study"])
    tables["summary"] = summary = summarize_scores(tables["scores"], folds)
    mae = summary.set_index("model")["mae"][SELECTED_MODEL]
    metrics = {"mae": mae, **run.describe_settings(), **holdout.model_dump()}
    return run.save_findings(Findings(tables, summary, metrics, build_evaluation_page))


def score_groups(predictions: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the scores of each group. `tissue_bias` is the variance of the MAE over tissues."""
    records = []
    for values, rows in predictions.groupby(keys, sort=False):
        target, prediction = rows["age"].to_numpy(float), rows["predicted_age"].to_numpy()
        tissues = np.asarray(rows.get("tissue", [""] * len(rows)), str)
        errors = pd.Series(np.abs(prediction - target)).groupby(tissues).mean()
        record = dict(zip(keys, values, strict=True)) | {"samples": len(rows)}
        tissue_bias = errors.var(ddof=0) if len(errors) > 1 else np.nan
        records.append(
            record | score_predictions(target, prediction) | {"tissue_bias": tissue_bias}
        )
    return pd.DataFrame(records)


def summarize_scores(scores: pd.DataFrame, fold_scores: pd.DataFrame) -> pd.DataFrame:
    """Return unweighted means over studies, and coefficients of variation in percent.

    As in the paper, a DANN's coefficient is that of its fold-averaged scores in each study.
    """
    summary = scores.groupby("model", sort=False)[["mae", "r2", "r", "tissue_bias"]].mean()
    rows = pd.concat([fold_scores, scores[~scores["model"].isin(fold_scores["model"])]])
    by_model = rows.groupby(["model", "study"])[["mae", "r2"]].mean().groupby("model")
    variation = (100 * by_model.std(ddof=0) / by_model.mean().abs()).where(by_model.count() > 1)
    summary = summary.join(variation.add_suffix("_cv"))
    return summary[["mae", "mae_cv", "r2", "r2_cv", "r", "tissue_bias"]].reset_index()


def _list_test_sets(
    dataset: Dataset, holdout: HoldoutConfig, progress: ProgressCallback
) -> list[list[str]]:
    """Return the studies of each test set. Scores of small studies would describe individuals."""
    counts = dataset.metadata.groupby("center", sort=False)["subject_id"].nunique()
    studies = resolve_studies(dataset, holdout.held_out) or counts.index.tolist()
    if len(counts) < 2 or (holdout.together and len(studies) == len(counts)):
        raise TnflError("No study would be left to train on. --held-out names those to hold out.")
    if small := [study for study in studies if counts[study] < MIN_CELL_SIZE]:
        message = (
            f"A study needs {MIN_CELL_SIZE} subjects to be held out: not {format_names(small)}."
        )
        if holdout.held_out or small == studies:
            raise TnflError(message)
        progress(message)
    return [studies] if holdout.together else [[study] for study in studies if study not in small]


def _predict_by_fold(search: DannSearchResult, test: Dataset) -> dict[str, list[np.ndarray]]:
    """Return the predictions of each fold's model, for the final models and for each candidate."""
    preprocessor = search.training_set.preprocessor
    x, features = preprocessor.transform(test), pd.Index(preprocessor.schema.features)
    centers, predictions = test.get_metadata_column("center"), defaultdict(list)
    candidates = {candidate.name: models for candidate, models in search.candidates.items()}
    for name, models in ({SELECTED_MODEL: search.final_models} | candidates).items():
        for model in models:
            clock = search.build_clock([model])
            columns = features.get_indexer(clock.preprocessor.schema.features)
            predictions[name].append(clock.predict_from_inputs(x[:, columns], centers))
    return predictions
