"""Regression of an outcome on age acceleration at one center. Only the estimate leaves it."""

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.errors import TnflError

RegressionType = Literal["linear", "logistic", "cox", "change"]
"""The model "change" regresses the acceleration on the outcome, with subject fixed effects."""

MAX_LOG_RATIO = 700
"""The exponential of a larger value overflows."""


def fit_association(
    rows: pd.DataFrame, covariates: pd.DataFrame, model: RegressionType, policy: DisclosurePolicy
) -> dict[str, Any]:
    """Return the fields of an `Estimate` from the complete rows, or raise `TnflError`.

    `rows` has the columns age_acceleration, subject_id, outcome and, for "cox", time. If a subject
    has several rows, the standard error is clustered by subject.
    """
    rows = rows[rows.notna().all(axis=1) & covariates.notna().all(axis=1)]
    if model == "change":
        rows = rows[rows.groupby("subject_id")["outcome"].transform("nunique") > 1]
    min_count, is_ratio = policy.min_cell_size, model in ("logistic", "cox")
    subject_count = rows["subject_id"].nunique()
    event_count = rows["subject_id"][rows["outcome"] == 1].nunique()
    if subject_count < min_count:
        requirement = "samples that differ in the outcome" if model == "change" else "all values"
        raise TnflError(f"fewer than {min_count} subjects have {requirement}")
    if is_ratio:
        if event_count < min_count:
            raise TnflError(f"fewer than {min_count} subjects have the event")
        is_uncensored = model == "cox" and subject_count == event_count
        if subject_count - event_count < min_count and not is_uncensored:
            raise TnflError(f"fewer than {min_count} subjects are without the event")
    acceleration_sd = None if model == "change" else rows["age_acceleration"].std()
    if is_ratio:
        rows = rows[_find_non_separated_rows(rows["outcome"], covariates.loc[rows.index], model)]
    subjects = pd.factorize(rows["subject_id"])[0]
    values = pd.get_dummies(covariates.loc[rows.index], dtype=float) if covariates.size else []
    values = np.column_stack([rows[["outcome", "age_acceleration"]], *np.array(values, float).T])
    if model == "change":
        values = values - pd.DataFrame(values).groupby(subjects).transform("mean").to_numpy()
        values[:, :2] = values[:, [1, 0]]
    response, design = values[:, 0], _build_design(values[:, 1], values[:, 2:])
    if subjects.max() + 1 < design.shape[1] + min_count:
        raise TnflError("there are too few subjects for the number of covariates")
    if np.linalg.matrix_rank(design, rtol=1e-4) < design.shape[1]:
        predictor = "outcome" if model == "change" else "acceleration"
        raise TnflError(f"the adjustment variables already hold the {predictor}")
    clusters = subjects if subjects.max() + 1 < len(rows) else None
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", ConvergenceWarning)
            warnings.simplefilter("error", PerfectSeparationWarning)
            if model == "cox":
                fit = _fit_cox(rows["time"].to_numpy(float), response == 1, design, clusters)
            else:
                fit = _fit_regression(model, response, design, clusters)
    except np.linalg.LinAlgError, ValueError, Warning:
        raise TnflError("the model does not converge") from None
    is_finite = np.isfinite([value for value in fit.values() if value is not None]).all()
    overflows = is_ratio and abs(fit["coefficient"]) + 2 * fit["standard_error"] > MAX_LOG_RATIO
    if not is_finite or overflows or fit["standard_error"] < 1e-12:
        raise TnflError("the model does not converge")
    return fit | {
        "people": subject_count,
        "events": event_count if is_ratio else None,
        "degrees_of_freedom": subject_count - 1 if model == "change" else None,
        "acceleration_sd": acceleration_sd,
    }


def compute_concordance(time: np.ndarray, is_event: np.ndarray, risk: np.ndarray) -> float:
    """Return Harrell's C. A row that is censored at an event's time outlives that event."""
    keys = 2 * np.unique(time, return_inverse=True)[1] + ~is_event
    order = np.argsort(keys)
    starts, sorted_risk = np.searchsorted(keys[order], keys[is_event], "right"), risk[order]
    signs = (
        np.sign(x - sorted_risk[i:]).sum() for x, i in zip(risk[is_event], starts, strict=True)
    )
    return float(0.5 + 0.5 * sum(signs) / max((len(time) - starts).sum(), 1))


def _find_non_separated_rows(
    outcome: pd.Series, covariates: pd.DataFrame, model: RegressionType
) -> np.ndarray:
    """A category without events has an infinite coefficient, at which its rows have no weight."""
    is_informative = np.ones(len(outcome), bool)
    for _, category in covariates.select_dtypes(exclude="number").items():
        event_rate = outcome.groupby(category).transform("mean").to_numpy()
        is_informative &= (event_rate > 0) & ((event_rate < 1) | (model == "cox"))
    return is_informative if is_informative.any() else ~is_informative


def _build_design(predictor: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return `predictor`, then an orthogonal basis of `covariates`, which can be collinear."""
    scales = np.where(np.ptp(covariates, 0) > 1e-12, covariates.std(0), np.inf)
    basis, singular_values, _ = np.linalg.svd((covariates - covariates.mean(0)) / scales, False)
    basis = basis[:, singular_values > 1e-8] * len(covariates) ** 0.5
    return np.column_stack([predictor - predictor.mean(), basis])


def _fit_regression(
    model: RegressionType, response: np.ndarray, design: np.ndarray, clusters: np.ndarray | None
) -> dict[str, Any]:
    design = np.column_stack([design, np.ones(len(design))])
    options = {} if clusters is None else {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    regression = GLM(response, design, Binomial()) if model == "logistic" else OLS(response, design)
    fit = regression.fit(**options)
    return {"coefficient": fit.params[0], "standard_error": fit.bse[0]}


def _fit_cox(
    time: np.ndarray, is_event: np.ndarray, design: np.ndarray, clusters: np.ndarray | None
) -> dict[str, Any]:
    """Return the first coefficient, the concordances and a test of proportional hazards.

    The test is Grambsch and Therneau's, for a trend of the coefficient in the rank of time.
    """

    def fit_model(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = PHReg(time, x, is_event.astype(float), ties="efron").fit()
        return fit.params, np.asarray(fit.cov_params())

    parameters, covariance = fit_model(design)
    ranks = pd.Series(time[is_event]).rank().to_numpy()
    trend = ranks - ranks.mean()
    influence, trend_influence = (
        _compute_score_residuals(time, is_event, design, parameters, weights) @ covariance[0]
        for weights in (np.ones_like(trend), trend)
    )
    variances = covariance[0, 0] * np.array([1, np.mean(trend**2)])
    if clusters is not None:
        variances = [np.sum(np.bincount(clusters, x) ** 2) for x in (influence, trend_influence)]
    p = 2 * special.ndtr(-abs(trend_influence.sum()) / variances[1] ** 0.5) if trend.any() else None
    covariates = design[:, 1:]
    baseline_risk = covariates @ fit_model(covariates)[0] if covariates.size else 0 * time
    return {
        "coefficient": parameters[0],
        "standard_error": variances[0] ** 0.5,
        "concordance": compute_concordance(time, is_event, design @ parameters),
        "baseline_concordance": compute_concordance(time, is_event, baseline_risk),
        "proportional_hazards_p": p,
    }


def _compute_score_residuals(
    time: np.ndarray,
    is_event: np.ndarray,
    design: np.ndarray,
    parameters: np.ndarray,
    event_weights: np.ndarray,
) -> np.ndarray:
    """Return each row's term of Efron's score, of shape (n_rows, n_columns).

    `event_weights` (n_events,) is a function of time that multiplies each event's term. The
    residuals of statsmodels ignore Efron's ties, and are NaN before the first event.
    """
    index = np.unique(time, return_inverse=True)[1]
    event_index, log_risk = index[is_event], design @ parameters
    risk = np.exp(log_risk - log_risk.max())[:, None]

    def sum_by_time(indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(indices, x, index.max() + 1) for x in values.T])

    # For the k-th of d tied events, the tied rows are at risk with the weight 1 - k / d.
    tie_counts = np.bincount(event_index)[event_index, None]
    fractions = pd.Series(event_index).groupby(event_index).cumcount().to_numpy()[:, None]
    fractions = fractions / tie_counts
    moments = risk * np.column_stack([np.ones(len(time)), design])
    sums = sum_by_time(index, moments)[::-1].cumsum(0)[::-1][event_index]
    sums -= fractions * sum_by_time(event_index, moments[is_event])[event_index]
    means, weights = sums[:, 1:] / sums[:, :1], event_weights[:, None]
    increments = weights * sums / sums[:, :1] ** 2
    hazards = sum_by_time(event_index, increments).cumsum(0)[index]
    hazards[is_event] -= sum_by_time(event_index, fractions * increments)[event_index]
    residuals = -risk * (design * hazards[:, :1] - hazards[:, 1:])
    tie_means = sum_by_time(event_index, means)[event_index] / tie_counts
    residuals[is_event] += weights * (design[is_event] - tie_means)
    return residuals
