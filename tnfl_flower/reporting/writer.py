"""The one writer of result directories."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tnfl_flower.output import get_private_directory, to_escaped_csv, to_json, write_files
from tnfl_flower.reporting.page import Page, Panel, render_page

METRICS_FILE, REPORT_FILE = "metrics.json", "report.html"


def write_results(
    output_directory: str | os.PathLike[str],
    *,
    page: Page,
    tables: Mapping[str, pd.DataFrame],
    metrics: Mapping[str, Any],
    overwrite: bool,
    extra_files: Mapping[str, bytes] | None = None,
    metrics_file: str = METRICS_FILE,
    report_file: str = REPORT_FILE,
) -> None:
    """Write each table as `NAME.csv`, then the figures, metrics, report and `extra_files`.

    Tables with a `sample_id` column and private panels go to `DIR-private`, with a second report
    that includes those panels. A panel without a name is embedded in the report only. With
    `overwrite`, files that only the replaced result had are deleted.
    """
    directory, private_directory = Path(output_directory), get_private_directory(output_directory)
    shared_panels = [panel for panel in page.panels if not panel.is_private]
    shared_files = _serialize_figures(shared_panels)
    private_files = _serialize_figures(panel for panel in page.panels if panel.is_private)
    versions = metrics.get("versions", {})
    if private_files:
        private_files[report_file] = render_page(page, versions).encode()
    for name, table in tables.items():
        files = private_files if "sample_id" in table else shared_files
        files[f"{name}.csv"] = to_escaped_csv(table)
    inventory = {"files": list(shared_files), "private_files": list(private_files)}
    shared_files[metrics_file] = to_json({**metrics, **inventory})
    shared_files[report_file] = render_page(replace(page, panels=shared_panels), versions).encode()
    shared_files |= extra_files or {}

    stale_paths = _list_recorded_files(directory, metrics_file) if overwrite else set()
    stale_paths -= {directory / name for name in shared_files}
    stale_paths -= {private_directory / name for name in private_files}
    if private_files:
        write_files(private_directory, private_files, overwrite, is_private=True)
    write_files(directory, shared_files, overwrite)
    for path in stale_paths:
        path.unlink()


def _serialize_figures(panels: Iterable[Panel]) -> dict[str, bytes]:
    files = {}
    for panel in panels:
        if panel.svg and panel.name:
            table = panel.data.drop(columns="sample_id", errors="ignore")
            files[f"figures/{panel.name}.svg"] = panel.svg
            files[f"figures/{panel.name}.csv"] = to_escaped_csv(table)
    return files


def _list_recorded_files(directory: Path, metrics_file: str) -> set[Path]:
    """Return the existing files that the metrics file of an earlier result lists."""
    try:
        metrics = json.loads((directory / metrics_file).read_bytes())
        names = {
            directory: set(metrics["files"]),
            get_private_directory(directory): set(metrics.get("private_files", ())),
        }
    except OSError, ValueError, KeyError, TypeError:
        return set()
    # Matching against a listing keeps an edited metrics file from naming paths elsewhere.
    return {
        path
        for root in names
        for path in (*root.glob("*.*"), *root.glob("*/*.*"))
        if path.relative_to(root).as_posix() in names[root]
    }
