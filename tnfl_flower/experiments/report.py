"""The reports of `compare` and `sweep`."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from tnfl_flower.experiments.bootstrap import ALL_CENTERS, METRIC_NAMES
from tnfl_flower.experiments.config import METHOD_DESCRIPTIONS, Scenario
from tnfl_flower.reporting import charts
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.reporting.page import Page, Panel
from tnfl_flower.reporting.style import append_unit

Tables = dict[str, pd.DataFrame]
SECTION_TITLES: dict[Scenario, str] = {
    "natural": "The original centers",
    "skewed": "Random centers of skewed sizes",
    "age-bands": "One center for each age band",
    "perturbed": "With a simulated shift for each center, and noise",
}


def build_page(findings: Findings) -> Page:
    """Return the report, with one section for each scenario."""
    metrics = findings.metrics
    introduction = (
        f"{metrics['runs']} runs that predict {metrics['target']}, all evaluated on the same test "
        f"rows, with seed {metrics['seed']}. Errors are mean absolute errors"
        f"{append_unit('', metrics['unit'])}."
    )
    if metrics["command"] == "compare":
        title = "Comparison of methods"
        caption = (
            "Intervals are 95%, from resampling subjects within centers. A sequential method is "
            f"averaged over up to {metrics['orders']} orders. scores.csv has all centers."
        )
    else:
        title = "Effect of the order of centers"
        caption = (
            "Client range, degradation and forgetting are medians. orders.csv has every route."
        )
    descriptions = pd.DataFrame(
        {"method": metrics["methods"], "meaning": map(METHOD_DESCRIPTIONS.get, metrics["methods"])}
    )
    footer = (
        f"Backbones: {', '.join(metrics['backbones'])}. The paper's preset is {metrics['paper']}. "
        + "".join(f"{name} is {value:g}. " for name, value in metrics["overrides"].items())
        + "These statistics are computed from the rows directly, small groups included."
    )
    summary_panels = [
        Panel.from_table("", caption, findings.summary_table),
        Panel.from_table("", "", descriptions),
    ]
    return Page(title, introduction, [*summary_panels, *_build_scenario_panels(findings)], footer)


def _build_scenario_panels(findings: Findings) -> list[Panel]:
    metrics, panels = findings.metrics, []
    unit = append_unit("", metrics["unit"])
    for scenario in metrics["scenarios"]:
        subset = {name: t[t["scenario"] == scenario] for name, t in findings.tables.items()}
        scenario_panels = (
            _build_comparison_panels(subset, unit)
            if metrics["command"] == "compare"
            else _build_sweep_panels(subset, unit)
        )
        panels += [
            replace(p, name=f"{scenario}-{p.name}", section=SECTION_TITLES[scenario])
            for p in scenario_panels
        ]
    if metrics["command"] == "compare" and {"natural", "perturbed"} <= set(metrics["scenarios"]):
        panels.append(_build_perturbation_panel(findings.tables["scores"], unit))
    return panels


def _build_comparison_panels(tables: Tables, unit: str) -> Iterator[Panel]:
    scores, error = tables["scores"], f"Mean absolute error{unit}"
    overall = scores[scores["center"] == ALL_CENTERS]
    yield Panel(
        "overall",
        "Error over all test rows",
        "Lines are 95% intervals. Bias is predicted minus true; slope is of predicted on true.",
        overall,
        charts.plot_dots(overall, "mae", _label_rows(overall), None, error),
        overall[["method", "backbone", "people", *METRIC_NAMES]],
    )
    for backbone, subset in scores.groupby("backbone", sort=False):
        caption = "Each center's test rows. Compare the paper's figure 4a-c."
        svg = charts.plot_dots(subset, "mae", subset["center"], subset["method"], error)
        yield Panel(f"centers-{backbone}", f"Error by center: {backbone}", caption, subset, svg)
    if "differences" in tables:
        yield from _build_difference_panels(tables["differences"], unit)
    if "new_site" in tables:
        subset = tables["new_site"]
        caption = "Each center is left out of training in turn, and all of its rows are scored."
        svg = charts.plot_dots(subset, "mae", subset["center"], _label_rows(subset), error)
        yield Panel("new-site", "Leave-one-site-out error", caption, subset, svg)


def _build_difference_panels(differences: pd.DataFrame, unit: str) -> Iterator[Panel]:
    def label_pairs(rows: pd.DataFrame) -> pd.Series:
        same = rows["backbone"] == rows["minus_backbone"]
        within = (
            rows["method"] + " \N{MINUS SIGN} " + rows["minus_method"] + ", " + rows["backbone"]
        )
        across = rows["method"] + ", " + rows["backbone"] + " \N{MINUS SIGN} "
        return within.where(same, across + rows["minus_method"] + ", " + rows["minus_backbone"])

    overall = differences[differences["center"] == ALL_CENTERS]
    first = overall["minus_method"].iloc[0]
    same = overall["backbone"] == overall["minus_backbone"]
    overall = overall[same | overall["method"].isin([first, "dann"])]
    yield Panel(
        "differences",
        "Paired differences",
        "Right of zero, the first is worse than the second. Lines are 95% intervals from the same "
        "resampled subjects. The rows without replay are the paper's figure 10.",
        overall,
        charts.plot_dots(overall, "mae", label_pairs(overall), None, f"Difference in error{unit}"),
    )
    gains = differences[
        differences["method"].str.endswith("local")
        & (differences["center"] != ALL_CENTERS)
        & (differences["backbone"] == differences["minus_backbone"])
    ]
    if len(gains):
        caption = (
            "Boxes span the centers; right of zero, they gain. Compare the paper's figure 4d-f."
        )
        svg = charts.plot_boxes(gains, "mae", label_pairs(gains), f"Decrease in error{unit}")
        yield Panel("gain", "Gain over local training", caption, gains, svg)


def _build_perturbation_panel(scores: pd.DataFrame, unit: str) -> Panel:
    both = scores[scores["scenario"].isin(["natural", "perturbed"])]
    keys = ["method", "backbone", "center"]
    table = both.pivot_table("mae", keys, "scenario", sort=False).reset_index()
    table["change"] = table["perturbed"] - table["natural"]
    names = _label_rows(table)
    displayed = table[(names == names[0]) | (table["center"] == ALL_CENTERS)]
    caption = "Boxes span the centers. The table is the paper's table 3."
    centers = table[table["center"] != ALL_CENTERS]
    svg = charts.plot_boxes(centers, "change", _label_rows(centers), f"Increase in error{unit}")
    title, section = "Effect of the perturbation", SECTION_TITLES["perturbed"]
    return Panel("perturbation", title, caption, table, svg, displayed, section)


def _build_sweep_panels(tables: Tables, unit: str) -> Iterator[Panel]:
    for name, table, value, title, label, caption in (
        ("global", "orders", "mae", "Error over all test rows", f"Mean absolute error{unit}",
         "Boxes span the orders. Compare the paper's figures 4g-i, 10 and 11a."),
        ("client-range", "centers", "client_range", "Client range", f"Range of error{unit}",
         "How far each center's error moves with the order; boxes span the centers. Compare the "
         "paper's figures 5a-c and 11b."),
        ("degradation", "orders", "degradation", "Cumulative degradation", f"Degradation{unit}",
         "Summed increases of the overall error between hops; boxes span the orders. Compare "
         "the paper's figures 5d-f and 11c."),
        ("forgetting", "forgetting", "percent", "Forgetting", "Change in error (%)",
         "From a center's update to the final clock, for the first half of each route; above "
         "zero, it was partly forgotten. Compare the paper's figures 5g and 11d."),
    ):  # fmt: skip
        if table in tables and len(rows := tables[table].dropna(subset=value)):
            yield Panel(
                name, title, caption, rows, charts.plot_boxes(rows, value, _label_rows(rows), label)
            )
    if "forgetting_by_step" in tables:
        for method, rows in tables["forgetting_by_step"].groupby("method", sort=False):
            names = _label_rows(rows)
            subset = rows[names == names.iloc[0]]
            title = f"Forgetting step by step: {method}, {subset['backbone'].iloc[0]}"
            caption = f"Medians over {subset['routes'].iloc[0]}. Compare the paper's figure 5h."
            yield Panel(
                f"steps-{method}", title, caption, subset, charts.plot_forgetting_steps(subset)
            )


def _label_rows(rows: pd.DataFrame) -> pd.Series:
    """Return each row's method, with its backbone and kind of routes where they vary."""
    varying = [name for name in ("backbone", "routes") if name in rows and rows[name].nunique() > 1]
    return rows[["method", *varying]].agg(", ".join, axis=1).str.removesuffix(", ")
