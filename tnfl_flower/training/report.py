"""The report of a training run. Panel names are file names, and must not change."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tnfl_flower.reporting.page import Page, Panel, assign_sections, format_cell
from tnfl_flower.reporting.style import append_unit
from tnfl_flower.training import figures
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE, BinStatistics, IntervalTable

type Metrics = Mapping[str, Any]

HEADERS = {
    "center": "Center",
    "training_people": "Training subjects",
    "people": "Test subjects",
    "range": "Range",
    "mae": "MAE",
    "rmse": "RMSE",
    "bias": "Bias",
    "r": "r",
    "slope": "Slope",
    "coverage": "Coverage",
    "interval_width": "Interval width",
    "hop": "Hop",
    "seconds": "Seconds",
    "expected_auc": "Expected AUC",
    "megabytes": "Payload (MB)",
    "replay_kept": "Replay kept",
    "auc": "AUC",
    "lower": "95% lower",
    "upper": "95% upper",
    "attack": "Strongest attack",
}
FORMATS = {"Test subjects": ".0f", "Bias": "+.2f", "Coverage": ".0%", "Replay kept": ".0%"}


def build_page(
    metrics: Metrics,
    test_bins: Mapping[str, list[BinStatistics]],
    edges: list[tuple[str, str]] | None,
    intervals: IntervalTable | None,
) -> Page:
    """Return the report for `metrics`, the contents of the run's `metrics.json`."""
    target, center_count = metrics["target"], len(metrics["centers"])
    introduction = (
        f"Method {metrics['method']}, preset {metrics['preset']}, backbone {metrics['backbone']}, "
        f"{metrics['features']} features. Every statistic here is computed from at least "
        f"{MIN_CELL_SIZE} subjects."
    )
    if metrics["method"] == "local":
        introduction += " Each center's local clock is evaluated on that center's test rows."
    highlights, sections = [], {}
    if metrics["mae"] is None:
        introduction += f" No center has {MIN_CELL_SIZE} test subjects, so there is no test error."
    else:
        highlights = [
            (f"{metrics['mae']:.2f} {metrics['unit']}", "mean absolute error"),
            (format_cell(metrics["r"], ".3f"), "correlation"),
            (format_cell(metrics["coverage"], ".0%"), "inside the 90% interval"),
            (str(metrics["people"]), "test subjects"),
        ]
        if intervals and (metrics["coverage"] or 1) < 0.85:
            introduction += (
                " The intervals cover fewer test rows than they should: they were calibrated on "
                f"{intervals.calibration_subject_count} subjects, and are too narrow."
            )
        sections["Test error"] = _build_error_panels(metrics, test_bins)
    sections["Route and disclosure"] = _build_hop_panels(metrics, edges)
    sections["Provenance"] = _build_provenance_panels(metrics, intervals)
    title = f"A clock for {target} from {center_count} center{'s' * (center_count > 1)}"
    return Page(title, introduction, assign_sections(sections), "", highlights)


def _build_error_panels(
    metrics: Metrics, test_bins: Mapping[str, list[BinStatistics]]
) -> Iterator[Panel]:
    target, unit = metrics["target"], metrics["unit"]
    centers = pd.DataFrame({"center": name} | row for name, row in metrics["centers"].items())
    caption = (
        "MAE is the mean of the absolute errors, not their median. Bias is predicted minus true. "
        f"The range spans the mean {target} of the lowest and highest bins; r and slope are low "
        "where it is narrow."
    )
    if metrics["withheld"]:
        caption += " Centers with too few test subjects are suppressed, also in the totals."
    svg = figures.plot_error_by_center(
        centers, metrics["mae"], append_unit("Mean absolute error", unit)
    )
    table = _format_table(centers.drop(columns="interval_width"))
    yield Panel("error_by_center", "Error by center", caption, centers, svg, table, formats=FORMATS)

    means = pd.DataFrame(
        {
            "center": center,
            "people": item.subject_count,
            "age": item.target_sum / item.row_count,
            "predicted_age": item.prediction_sum / item.row_count,
            "residual": (item.prediction_sum - item.target_sum) / item.row_count,
        }
        for center, bins in test_bins.items()
        for item in bins
    )
    true_label = append_unit(f"True {target}", unit)
    caption = (
        f"Each point is the mean of {MIN_CELL_SIZE} or more test subjects of one center with "
        f"similar {target}, so individuals scatter more than the points. The line is the identity."
    )
    labels = true_label, append_unit(f"Predicted {target}", unit)
    svg = figures.plot_bin_means(means, "predicted_age", labels)
    yield Panel("predicted_against_true", f"Predicted against true {target}", caption, means, svg)

    caption = "The same bins. Predictions regress to the mean: low values are overestimated."
    labels = true_label, append_unit("Predicted minus true", unit)
    svg = figures.plot_bin_means(means, "residual", labels)
    table = _format_table(pd.DataFrame(metrics["by_age"]).drop(columns=["rmse", "r", "slope"]))
    title = f"Residual by {target}"
    yield Panel("residual_by_age", title, caption, means, svg, table, formats=FORMATS)


def _build_hop_panels(metrics: Metrics, edges: list[tuple[str, str]] | None) -> Iterator[Panel]:
    if not metrics["hops"]:
        return
    hops = pd.DataFrame(
        {"hop": number} | hop | (hop["audit"] or {})
        for number, hop in enumerate(metrics["hops"], 1)
    )
    if len(hops) > 1:
        caption = "Blue arrows are the route, which starts at the orange center; numbers are hops. "
        caption += (
            "No trust graph was given, so every center trusts every other."
            if edges is None
            else f"Gray arrows are unused trusted edges, if fewer than {figures.MAX_UNUSED_EDGES}."
        )
        svg = figures.plot_route(metrics["route"], edges)
        title = "Route on the trust graph"
        yield Panel("route_on_graph", title, caption, hops[["hop", "center"]], svg)

    title = "Membership inference on each hand-off"
    caption = (
        "Each center tested whether a receiver who holds a subject's profile could infer that the "
        "subject was in its training rows. The last hop releases the clock alone, to everyone. "
        "Other attacks may be stronger, so a low AUC is no guarantee."
    )
    megabytes = hops["envelope_bytes"].where(hops["envelope_bytes"] > 0) / 1e6
    table = _format_table(hops.assign(megabytes=megabytes))
    table.insert(0, "Hop", table.pop("Hop"))
    if "auc" not in hops:
        yield Panel.from_table(title, "No center has enough held-out subjects.", table, FORMATS)
        return
    audits = hops.dropna(subset="auc")
    audits = audits[["hop", "center", *audits["audit"].iloc[0]]]
    svg = figures.plot_disclosure(audits)
    yield Panel("disclosure", title, caption, audits, svg, table, formats=FORMATS)


def _build_provenance_panels(metrics: Metrics, intervals: IntervalTable | None) -> Iterator[Panel]:
    low, high = metrics["age_range"]
    rows = {
        "Route": " → ".join(metrics["route"]),
        "Plan": metrics.get("plan"),
        "Dropped sites": ", ".join(metrics.get("dropped", ())),
        "Replay": metrics["replay"],
        "Seed": str(metrics["seed"]),
        **{name: f"{value:g}" for name, value in metrics["overrides"].items()},
        "Training range": f"about {low:g} to {high:g} {metrics['unit']}",
        "Features": (
            f"{metrics['features']} used; {len(metrics['features_dropped'])} dropped as constant, "
            "over 10% missing or not selected"
        ),
        "Intervals": (
            f"calibrated on {intervals.calibration_subject_count} subjects, for similar subjects"
            if intervals
            else f"none: no center has {MIN_CELL_SIZE} calibration subjects"
        ),
    }
    table = pd.DataFrame([row for row in rows.items() if row[1]], columns=["Setting", "Value"])
    yield Panel.from_table("", "", table)


def _format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the non-empty columns of `table` that have a header, under that header."""
    if "youngest_group" in table:
        bounds = table[["youngest_group", "oldest_group"]].dropna().map("{:.3g}".format)
        table = table.assign(range=bounds.agg(lambda row: " to ".join(row.unique()), axis=1))
    return table.filter(HEADERS).dropna(axis=1, how="all").rename(columns=HEADERS)
