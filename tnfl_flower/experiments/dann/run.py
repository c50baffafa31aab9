"""The steps that the `tnfl dann` commands share: reading, fitting, predicting and saving."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.loading import inspect_centers
from tnfl_clients.data.metadata import resolve_label
from tnfl_clients.data.splits import SiteDataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.hardware import resolve_device
from tnfl_clients.io.registry import DataSource
from tnfl_dann.hyperparameters import BaselineName
from tnfl_flower.analysis.biology.annotations import FeatureAnnotations
from tnfl_flower.analysis.config import AnnotationConfig
from tnfl_flower.experiments.dann.checkpoints import CheckpointStore
from tnfl_flower.experiments.dann.config import DEFAULT_ATTRIBUTES, DannArguments, DannConfig
from tnfl_flower.experiments.dann.fitting import DannSearchResult, fit_dann
from tnfl_flower.experiments.dann.training_set import TrainingSet
from tnfl_flower.options import list_input_files, validate_arguments
from tnfl_flower.provenance import get_package_versions
from tnfl_flower.reporting.findings import Findings, validate_result_paths
from tnfl_strategies.aggregation.metrics import compute_metrics
from tnfl_strategies.protocol.configs import HardwareConfig
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.progress import ProgressCallback

SELECTED_MODEL = "dann"
"""In result tables, the name of the model whose alpha and filter the inner folds selected."""


class DannRun:
    """The validated options and the checkpoints of one call of the function `command`.

    `options` are `DannArguments`. `inputs` are the arguments `data`, `samples` and `gene_sets`.
    """

    def __init__(
        self,
        command: str,
        out: str | os.PathLike[str] | None,
        overwrite: bool,
        progress: ProgressCallback,
        options: Mapping[str, Any],
        **inputs: Any,
    ) -> None:
        validate_arguments(command, options, DannArguments)
        self.command, self.out, self.overwrite, self.progress = command, out, overwrite, progress
        self.arguments = {**options, **inputs}
        self.config = DannConfig.from_options(options)
        self.data_config = DataConfig.from_options(options)
        self.hardware = HardwareConfig.from_options(options)
        self.device = resolve_device(self.hardware)
        self.checkpoints = CheckpointStore(None if out is None else Path(out))

    def validate_outputs(self, table_names: Iterable[str], *extra_files: str) -> None:
        """Raise `TnflError` if the results could not be saved."""
        inputs = [self.arguments["data"], *list_input_files(self.arguments)]
        validate_result_paths(self.out, table_names, self.overwrite, inputs, *extra_files)

    def load_studies(self, extra_labels: Iterable[str] = ()) -> list[SiteDataset]:
        """Read the data, which must have the requested attributes and `extra_labels`."""
        required, report = [*self.config.attributes, *extra_labels], ValidationReport()
        config = self.data_config.model_copy(update={"extra": (*DEFAULT_ATTRIBUTES, *required)})
        data: DataSource = self.arguments["data"]
        samples, seed = self.arguments["samples"], self.config.seed
        studies = inspect_centers(data, samples, config, seed, report, alone=True, pooled=True)
        report.raise_if_errors()
        for study in studies:
            # If each study is a separate file, no column names it.
            for name in {"study", "site"} & {*map(str.casefold, required)}:
                if resolve_label(name) not in study.dataset.metadata:
                    study.dataset.metadata[resolve_label(name)] = study.name
        labels = {label for study in studies for label in study.dataset.metadata}
        if missing := [name for name in required if resolve_label(name) not in labels]:
            raise TnflError(
                f"There is no column {format_names(missing)} in the data or the sample sheet."
            )
        self.progress(f"{len(studies)} studies, {sum(len(item.dataset) for item in studies)} rows")
        return studies

    def load_annotations(self, features: list[str]) -> FeatureAnnotations | None:
        """Read the gene sets, if any were requested."""
        config = AnnotationConfig.from_options(self.arguments)
        if config.gene_sets and self.config.filter == "without":
            raise TnflError(
                "--gene-sets tests the filter's genes, so it excludes --filter without."
            )
        return FeatureAnnotations(config, features) if config.gene_sets else None

    def fit(self, dataset: Dataset) -> DannSearchResult:
        """Preprocess `dataset` and run the search on it."""
        training_set = TrainingSet.from_dataset(dataset, self.data_config, self.config)
        return fit_dann(training_set, self.config, self.device, self.checkpoints, self.progress)

    def describe_settings(self) -> dict[str, Any]:
        """Return the entries of `metrics.json` that all commands share."""
        return {
            "command": self.command,
            "target": self.data_config.target,
            "unit": self.data_config.target_unit,
            **self.config.model_dump(mode="json"),
            "alphas": self.config.alphas,
            "versions": get_package_versions(),
        }

    def save_findings(self, findings: Findings) -> Findings:
        """Save `findings` if there is an output directory, and then delete the checkpoints."""
        if self.out is not None:
            findings.save(self.out, self.overwrite)
            self.checkpoints.delete_checkpoints()
        return findings


def predict_models(
    search: DannSearchResult, baseline_names: Sequence[BaselineName], dataset: Dataset
) -> dict[str, np.ndarray]:
    """Return the predictions for `dataset` by model: the DANN's, then each baseline's."""
    from tnfl_dann.baselines import predict_baseline

    training_set, preprocessor = search.training_set, search.training_set.preprocessor
    arrays = training_set.x.numpy(), training_set.target, search.train_masks
    x, target_range = preprocessor.transform(dataset).numpy(), preprocessor.schema.target_range
    baselines = {
        str(name): predict_baseline(name, *arrays, x, target_range) for name in baseline_names
    }
    return {SELECTED_MODEL: search.build_clock().predict(dataset), **baselines}


def tabulate_predictions(dataset: Dataset, predictions: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return one row for each sample and model."""
    labels = dataset.metadata.filter(["sample_id", "center", "tissue", "age"])
    tables = [labels.assign(model=name, predicted_age=row) for name, row in predictions.items()]
    return pd.concat(tables).rename(columns={"center": "study"})


def score_predictions(target: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    """Return `mae`, `r2`, `r` and `bias`, with NaN where one is undefined."""
    metrics = compute_metrics(target, prediction)
    return {name: float(metrics[name]) for name in ("mae", "r2", "r", "bias")}


def resolve_studies(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Return the studies `names`, matched without regard to case, in the data's spelling."""
    studies = {name.casefold(): name for name in dataset.metadata["center"].unique()}
    if unknown := [name for name in names if name.casefold() not in studies]:
        known = format_names(studies.values(), 20)
        raise TnflError(f"There is no study {format_names(unknown)}. The studies are {known}.")
    return [*dict.fromkeys(studies[name.casefold()] for name in names)]
