"""The result of a training run."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tnfl_flower.output import get_private_directory
from tnfl_flower.prediction.estimator import CLOCK_FILE, Clock
from tnfl_flower.reporting.writer import METRICS_FILE, REPORT_FILE, write_results
from tnfl_flower.training import center_files
from tnfl_strategies.aggregation.metrics import (
    BinMetrics,
    compute_bin_metrics,
    group_bins_by_target,
)
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE, BinStatistics
from tnfl_strategies.sequential import HopRecord

FIGURE_NAMES = (
    "error_by_center",
    "predicted_against_true",
    "residual_by_age",
    "route_on_graph",
    "disclosure",
)
FIGURE_FILES = [f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in ("svg", "csv")]
RESULT_FILES = (*FIGURE_FILES, "columns.csv", METRICS_FILE, REPORT_FILE, CLOCK_FILE)


@dataclass(frozen=True, repr=False)
class Result:
    """A trained clock and everything that the coordinator learned about it.

    Attributes
    ----------
    clock : Clock
        The trained clock, with its prediction intervals.
    mae : float or None
        Mean absolute error on the test rows.
    route : list of str
        The centers in the order of the hops.
    metrics : dict
        The contents of `metrics.json`.
    acceleration : dict of str to DataFrame
        Per-sample age accelerations by center. Empty unless the caller holds all the data.
    column_roles : DataFrame or None
        The contents of `columns.csv`. None unless the caller holds all the data.
    """

    clock: Clock
    edges: list[tuple[str, str]] | None
    hops: list[HopRecord]
    training_subject_counts: dict[str, int]
    test_bins: dict[str, list[BinStatistics]]
    features_dropped: list[str]
    seconds: float
    acceleration: dict[str, pd.DataFrame] = field(default_factory=dict)
    deployment: dict[str, Any] = field(default_factory=dict)
    column_roles: pd.DataFrame | None = None

    @property
    def route(self) -> list[str]:
        """The center of each hop. Empty for the baselines, which have no hops."""
        return [hop.center for hop in self.hops]

    @property
    def overall(self) -> BinMetrics | None:
        """Metrics over all centers with enough test subjects, or None if there is none."""
        return compute_bin_metrics(self._all_bins)

    @property
    def mae(self) -> float | None:
        """Mean absolute error on the test rows."""
        return self.overall.mae if self.overall else None

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        schema = self.clock.model.preprocessor.schema
        return {
            **(asdict(self.overall) if self.overall else {"mae": None}),
            **self.clock.model.provenance,
            "target": schema.target,
            "unit": schema.unit,
            "age_range": list(schema.target_range),
            "features": len(schema.features),
            "seconds": self.seconds,
            "withheld": [center for center, bins in self.test_bins.items() if not bins],
            "centers": {
                center: {"training_people": self.training_subject_counts[center]}
                | _summarize_bins(bins)
                for center, bins in self.test_bins.items()
            },
            "by_age": [_summarize_bins(bins) for bins in group_bins_by_target(self._all_bins)],
            "hops": [
                asdict(hop) | {"audit": hop.audit and hop.audit.model_dump()} for hop in self.hops
            ],
            "features_dropped": self.features_dropped,
            **self.deployment,
        }

    @property
    def _all_bins(self) -> list[BinStatistics]:
        return [item for bins in self.test_bins.values() for item in bins]

    def summary(self) -> str:
        """Return the test error as one sentence."""
        if self.overall is None:
            return f"No center has {MIN_CELL_SIZE} test subjects, so there is no test error."
        error = f"{self.overall.mae:.3g} {self.clock.model.preprocessor.schema.unit}".strip()
        suppressed_count = sum(not bins for bins in self.test_bins.values())
        exclusion = f", excluding {suppressed_count} center(s) with fewer than {MIN_CELL_SIZE}"
        return (
            f"Mean absolute error: {error} on {self.overall.people} test subjects"
            f"{exclusion if suppressed_count else ''}."
        )

    def __repr__(self) -> str:
        return f"<Result: {self.summary()}>"

    def save(self, output_directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write all files to `output_directory`, and the accelerations to its private sibling."""
        # Importing matplotlib is slow, and a caller who does not save has no need of it.
        from tnfl_flower.training.report import build_page

        directory, metrics = Path(output_directory), self.metrics
        center_files.validate_center_files(directory, self.acceleration, overwrite)
        tables = {
            center_files.get_center_filename(center).removesuffix(".csv"): table
            for center, table in self.acceleration.items()
        }
        if self.column_roles is not None:
            tables["columns"] = self.column_roles
        page = build_page(metrics, self.test_bins, self.edges, self.clock.model.intervals)
        clock_file = {CLOCK_FILE: self.clock.model.to_bytes()}
        write_results(
            directory,
            page=page,
            tables=tables,
            metrics=metrics,
            overwrite=overwrite,
            extra_files=clock_file,
        )
        if overwrite:
            self._delete_stale_files(directory, {panel.name for panel in page.panels})

    def _delete_stale_files(self, directory: Path, figure_names: set[str]) -> None:
        """Neither format 1 nor `flwr run`, whose sites write their files, lists all of them."""
        private_directory = get_private_directory(directory)
        centers = self.acceleration or (self.test_bins if self.overall else {})
        current = {private_directory / center_files.get_center_filename(name) for name in centers}
        paths = [directory / name for name in FIGURE_FILES if Path(name).stem not in figure_names]
        for root in (directory, private_directory):
            paths += center_files.list_center_files(root)
        for path in set(paths) - current:
            path.unlink(missing_ok=True)


def _summarize_bins(bins: list[BinStatistics]) -> dict[str, Any]:
    """The range is that of the bins' means, since a minimum or a maximum is one subject's value."""
    if (metrics := compute_bin_metrics(bins)) is None:
        return {}
    means = [item.target_sum / item.row_count for item in bins]
    return asdict(metrics) | {"youngest_group": min(means), "oldest_group": max(means)}
