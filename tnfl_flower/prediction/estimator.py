"""The public estimator that wraps a trained clock."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Unpack

import numpy as np
import pandas as pd
import torch

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.config import InputValueType
from tnfl_clients.data.dataset import TARGET_COLUMN
from tnfl_clients.io.options import ReadArguments
from tnfl_clients.io.registry import DataSource
from tnfl_flower.options import validate_arguments
from tnfl_flower.output import write_files
from tnfl_flower.prediction.cohort import iter_cohorts
from tnfl_flower.prediction.missing_values import compute_intervals
from tnfl_strategies.aggregation.metrics import compute_metrics
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

CLOCK_FILE = "clock.safetensors"
logger = logging.getLogger("tnfl")


class PredictionArguments(ReadArguments, total=False):
    """Keyword arguments that say how a new cohort is read."""

    keep: Sequence[str] | None
    value_type: InputValueType | None


class Clock:
    """A fitted scikit-learn regressor on DataFrames and files. Features match by name."""

    def __init__(self, model: ClockModel) -> None:
        self.model = model
        self.feature_names_in_ = np.array(model.preprocessor.schema.features, object)
        self.n_features_in_ = len(self.feature_names_in_)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Clock:
        """Load a clock from its file, or from the output directory of its run."""
        return cls(ClockModel.from_bytes(read_clock_bytes(Path(path))))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the clock to the file `path`, which is replaced only with `overwrite`."""
        write_files(Path(path).parent, {Path(path).name: self.model.to_bytes()}, overwrite)

    def predict(self, X: DataSource, **options: Unpack[PredictionArguments]) -> np.ndarray:
        """Predict the target. The parameters and errors are those of `predict_table`.

        Returns
        -------
        numpy.ndarray
            One value for each row, in order, with NaN for a row that cannot be scored.
        """
        validate_arguments("predict", options, PredictionArguments)
        return _predict_rows(self.model, X, None, options)[0]["predicted_age"].to_numpy()

    def predict_table(
        self,
        data: DataSource,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        samples: DataSource | None = None,
        **options: Unpack[PredictionArguments],
    ) -> pd.DataFrame:
        """Return the table that `tnfl predict` writes.

        Parameters
        ----------
        data
            A DataFrame, a data file, or a directory with one file for each center.
        labels
            The column that holds each label, such as ``{"center": "hospital"}``.
        samples
            A sample sheet, joined by id, or a directory of them.
        **options
            The read options, `value_type`, and `keep`: columns whose values are used even if
            they seem implausible.

        Returns
        -------
        pandas.DataFrame
            One row for each sample. Absent and implausible values are treated as missing, which
            widens the interval. A sample that loses too many has no prediction.

        Raises
        ------
        TnflError
            If `data` cannot be read, is on another scale, or lacks too much of the clock.
        """
        validate_arguments("predict_table", options, PredictionArguments)
        return build_prediction_table(self.model, data, samples, {**options, "labels": labels})[0]

    def score(self, X: DataSource, y: Sequence[float] | np.ndarray) -> float:
        """Return the coefficient of determination of the predictions for `X` against `y`."""
        return float(compute_metrics(np.asarray(y, float), self.predict(X))["r2"])

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TnflError("A clock is trained across centers, with tnfl_flower.train.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            estimator_type="regressor",
            target_tags=TargetTags(required=True),
            regressor_tags=RegressorTags(),
            input_tags=InputTags(allow_nan=True, string=True),
        )

    def __repr__(self) -> str:
        schema = self.model.preprocessor.schema
        return f"<Clock: {schema.target} from {self.n_features_in_} features>"


def build_prediction_table(
    model: ClockModel, data: DataSource, samples: DataSource | None, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the predictions, and the table of absent features and implausible values."""
    table, issues = _predict_rows(model, data, samples, options)
    if model.intervals is None:
        logger.warning("The clock has no intervals: no center had 5 subjects to calibrate on.")
    target = table.pop("target")
    if target.notna().any():
        table["age_gap"] = table["predicted_age"] - target
        table["age_acceleration"] = _compute_acceleration(table["predicted_age"], target)
    # `associate` needs these to count each subject once, and to fit each center separately.
    groups = table.filter(["subject_id", "center"])
    table = table.drop(columns=groups.columns)
    if "subject_id" in groups and groups.duplicated().any():
        table["subject_id"] = groups["subject_id"].fillna("")
    if "center" in groups and groups["center"].nunique() > 1:
        table["center"] = groups["center"]
    schema = model.preprocessor.schema
    return table.assign(unit=schema.unit, target=schema.target, clock=model.fingerprint), issues


def get_clock_path(path: Path) -> Path:
    return path / CLOCK_FILE if path.is_dir() else path


def read_clock_bytes(path: Path) -> bytes:
    try:
        return get_clock_path(path).read_bytes()
    except OSError as error:
        raise TnflError(f"The clock {path} cannot be read: {error.strerror}.") from None


def _predict_rows(
    model: ClockModel, data: DataSource, samples: DataSource | None, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    tables, issue_tables = [], []
    for dataset, is_scorable, issues in iter_cohorts(model, data, samples, options):
        predicted = np.where(is_scorable, model.predict(dataset, torch.float64), np.nan)
        lower, upper = compute_intervals(model, dataset, predicted)
        table = dataset.metadata.filter(["sample_id", "subject_id", "center"]).assign(
            predicted_age=predicted,
            lower=lower,
            upper=upper,
            features_present=1 - np.isnan(dataset.array).mean(1),
            target=dataset.metadata.get(TARGET_COLUMN, np.nan),
        )
        tables.append(table)
        issue_tables.append(issues)
    return pd.concat(tables, ignore_index=True), pd.concat(issue_tables, ignore_index=True)


def _compute_acceleration(predicted: pd.Series, target: pd.Series) -> pd.Series:
    """Return the residuals of a linear regression of `predicted` on `target`."""
    is_complete = predicted.notna() & target.notna()
    if is_complete.sum() < MIN_CELL_SIZE:
        logger.warning("Age acceleration needs at least %d rows with ages.", MIN_CELL_SIZE)
        return target * np.nan
    target = target - target[is_complete].mean()
    predicted = predicted - predicted[is_complete].mean()
    variance = target[is_complete].var()
    slope = predicted.cov(target) / variance if variance > 1e-12 else 0
    return predicted - slope * target
