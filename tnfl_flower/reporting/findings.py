"""The result of an experiment or an explanation."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tnfl_flower.output import get_private_directory, validate_not_inputs, validate_output_paths
from tnfl_flower.prediction.estimator import CLOCK_FILE, Clock
from tnfl_flower.reporting.page import Page
from tnfl_flower.reporting.writer import METRICS_FILE, REPORT_FILE, write_results


@dataclass(frozen=True, repr=False)
class Findings:
    """Tables, metrics and, if one was trained, a clock.

    Attributes
    ----------
    tables : dict of str to DataFrame
        Each is saved as `NAME.csv`.
    summary_table : DataFrame
        The main results, as the command prints them.
    metrics : dict
        The contents of `metrics.json`.
    clock : Clock or None
        The trained clock.
    """

    tables: dict[str, pd.DataFrame]
    summary_table: pd.DataFrame
    metrics: dict[str, Any]
    build_page: Callable[[Findings], Page]
    clock: Clock | None = None

    def summary(self) -> str:
        """Return `summary_table` as text."""
        return self.summary_table.to_string(index=False, float_format="{:.2f}".format, na_rep="")

    __repr__ = summary

    def save(self, output_directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write all files to `output_directory`, and per-sample ones to its private sibling."""
        summary = json.loads(self.summary_table.to_json(orient="records"))
        write_results(
            output_directory,
            page=self.build_page(self),
            tables=self.tables,
            metrics=self.metrics | {"summary": summary},
            overwrite=overwrite,
            extra_files={CLOCK_FILE: self.clock.model.to_bytes()} if self.clock else {},
        )


def validate_result_paths(
    out: str | os.PathLike[str] | None,
    table_names: Iterable[str],
    overwrite: bool,
    inputs: Iterable[object],
    *extra_files: str,
) -> None:
    """Raise `TnflError` before the work starts if its results could not be written to `out`."""
    if out is None:
        return
    names = METRICS_FILE, REPORT_FILE, *extra_files, *(f"{name}.csv" for name in table_names)
    paths = [Path(out, name) for name in names]
    paths += [path for suffix in ("svg", "csv") for path in Path(out).glob(f"figures/*.{suffix}")]
    private_paths = (get_private_directory(out) / name for name in names)
    paths += [path for path in private_paths if os.path.lexists(path)]
    validate_not_inputs(paths, inputs)
    validate_output_paths(paths, overwrite)
