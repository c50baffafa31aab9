"""`tnfl predict`: the output files, and the accuracy against any known target values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tnfl_flower.output import (
    to_escaped_csv,
    validate_not_inputs,
    validate_output_paths,
    write_files,
)
from tnfl_flower.prediction.cohort import UnusableFeaturesError
from tnfl_flower.prediction.estimator import Clock, build_prediction_table, get_clock_path
from tnfl_strategies.aggregation.metrics import compute_metrics
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE


def predict_to_file(
    clock: Path,
    data: Path,
    out: Path,
    samples: Path | None,
    overwrite: bool,
    options: Mapping[str, Any],
) -> str:
    """Write the predictions to `out` and any issues beside it, and return a summary."""
    # An unsupported suffix keeps the file from being read as a center's data or predictions.
    issues_path = out.parent / f"{out.stem}.issues.log"
    validate_not_inputs([out, issues_path], [get_clock_path(clock), data, samples])
    if out.suffix.lower() not in ("", ".csv", ".txt"):
        raise TnflError(f"Predictions are written as CSV, so {out.name} must end in .csv.")
    validate_output_paths([out], overwrite)
    issues_note = f"All absent features and implausible values are listed in {issues_path}"
    try:
        table, issues = build_prediction_table(Clock.load(clock).model, data, samples, options)
    except UnusableFeaturesError as error:
        write_files(out.parent, {issues_path.name: to_escaped_csv(error.issues)}, overwrite=True)
        raise TnflError(f"{error} {issues_note}") from None
    # The list belongs to `out`, so that of an earlier attempt is replaced.
    if len(issues) or issues_path.exists():
        write_files(out.parent, {issues_path.name: to_escaped_csv(issues)}, overwrite=True)
    write_files(out.parent, {out.name: to_escaped_csv(table)}, overwrite)
    lines = [f"{table['predicted_age'].count()} predictions are in {out}"]
    return "\n".join(lines + [issues_note] * bool(len(issues)) + _summarize_accuracy(table))


def _summarize_accuracy(table: pd.DataFrame) -> list[str]:
    """A large bias or a low coverage indicates a cohort that the clock does not suit."""
    if "age_gap" not in table or table["age_gap"].count() < MIN_CELL_SIZE:
        return []
    rows = table.dropna(subset="age_gap")
    target = rows["predicted_age"] - rows["age_gap"]
    metrics = compute_metrics(target.to_numpy(), rows["predicted_age"].to_numpy())
    error = f"{metrics['mae']:.3g} {table['unit'].iloc[0]}".strip()
    coverage = target.between(rows["lower"] - 1e-9, rows["upper"] + 1e-9).mean()
    coverage_text = f", and {coverage:.0%} lie in their interval" if rows["lower"].count() else ""
    return [
        f"Against the given values, the mean absolute error is {error} and the bias "
        f"{metrics['bias']:+.2f}{coverage_text}.",
        "Age acceleration is the residual from a line fitted to these samples.",
    ]
