"""The forest plot and the HTML report of an association."""

import os

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tnfl_flower.analysis.association.result import AssociationEstimates
from tnfl_flower.reporting.page import Page, Panel
from tnfl_flower.reporting.style import BLUE, GRAY, ORANGE, render_axes, truncate_label
from tnfl_flower.reporting.writer import write_results

MODEL_NAMES = {
    "linear": "a least-squares regression of the outcome on the acceleration",
    "logistic": "a logistic regression of the outcome on the acceleration",
    "cox": "a Cox regression of the time to the event on the acceleration",
    "change": "a regression of the acceleration on the outcome, with an intercept for each subject",
}


def write_association(
    result: AssociationEstimates, directory: str | os.PathLike[str], overwrite: bool
) -> None:
    """Write all files of `result` to `directory`."""
    page = build_page(result)
    write_results(
        directory,
        page=page,
        tables={"association": result.table},
        metrics=result.metrics,
        overwrite=overwrite,
        extra_files={"forest.svg": page.panels[0].svg},
        metrics_file="association.json",
        report_file="association.html",
    )


def build_page(result: AssociationEstimates) -> Page:
    """Return the report. Its first panel is the forest plot."""
    _, target, unit, clock, adjusted_for = result.description
    introduction = (
        f"The acceleration is the residual of predicted on measured {target}. Each center fits "
        f"{MODEL_NAMES[result.model]}"
        + f", adjusted for {', '.join(adjusted_for)}" * bool(adjusted_for)
        + f". The estimates are combined by inverse variance. Effect: {result.effect_label.lower()}"
        + ", for an increase of 1 in the outcome or between its groups" * (result.model == "change")
        + "."
    )
    caption = (
        "Squares are centers, with an area proportional to their random-effects weight, and "
        "diamonds are pooled estimates. The fixed effect assumes one effect at all centers. The "
        "random-effects interval (Hartung-Knapp) lets it vary, and is wide when centers are few."
    )
    panels = [Panel("", "Forest plot", caption, result.table, plot_forest(result))]
    highlights = []
    for group, contrast in result.contrasts.items():
        table, combined = result.build_contrast_table(group), contrast.combined
        name, effects = result.format_contrast(group), _format_intervals(table, "effect")
        highlights.append((effects[-1], f"{name} (random effects, 95% interval)"))
        displayed = table.filter(["center", "people", "events"]).assign(effect=effects)
        caption = (
            f"Heterogeneity: Q = {combined.q:.3g}, τ² = {combined.tau_squared:.3g}, "
            f"I² = {combined.i_squared:.0%}."
        ) * (len(contrast.centers) > 1)
        if sd := combined.fixed.acceleration_sd:
            displayed["effect per SD"] = _format_intervals(table, "effect_per_sd")
            caption += f" The within-center standard deviation (SD) is {sd:.3g} {unit or 'units'}."
        caption += "".join(f" No estimate at {c}: {text}." for c, text in contrast.withheld.items())
        displayed = displayed.assign(p=table["p"]).rename(columns={"people": "subjects"})
        panels.append(Panel.from_table(f"Estimates for {name}", caption, displayed))
        if "concordance" in table:
            columns = ["center", "concordance", "baseline_concordance", "proportional_hazards_p"]
            caption = (
                "Concordance (Harrell's C) is the fraction of comparable pairs that the fitted "
                "model orders correctly; the baseline model omits the acceleration. A small p "
                "means that the acceleration's hazard ratio changes during follow-up."
            )
            formats = dict.fromkeys(columns[1:3], ".3f")
            panels.append(
                Panel.from_table("Model checks", caption, table[:-2].filter(columns), formats)
            )
    title = f"{target[:1].upper()}{target[1:]} acceleration and {result.config.outcome}"
    footer = "An association is no evidence of a cause." + f" Clock: {clock}." * bool(clock)
    return Page(title, introduction, panels, footer, highlights)


def plot_forest(result: AssociationEstimates) -> bytes:
    """Return the forest plot, with the estimates beside it. Ratios have a logarithmic axis."""
    tables = {group: result.build_contrast_table(group) for group in result.contrasts}

    def plot_axes(axes: Axes) -> None:
        axes.axvline(0, color=GRAY, lw=0.8)
        positions: list[float] = []
        names, intervals = [], []
        for group, table in tables.items():
            count, start = len(table) - 2, positions[-1] + 1.5 if positions else 0
            if group:
                axes.text(
                    0.01,
                    start,
                    truncate_label(result.format_contrast(group), 44),
                    weight="bold",
                    va="center",
                    transform=axes.get_yaxis_transform(),
                )
            y = start + bool(group) + np.arange(len(table)) + 0.5 * (table.index >= count)
            values = table[["effect_lower", "effect", "effect_upper"]].to_numpy().T
            low, middle, high = np.log(values.clip(1e-300)) if result.is_ratio else values
            tau_squared = result.contrasts[group].combined.tau_squared
            weights = 1 / (table["standard_error"][:count] ** 2 + tau_squared)
            axes.hlines(y[:count], low[:count], high[:count], BLUE, lw=1.1)
            axes.scatter(middle[:count], y[:count], 70 * weights / weights.max(), BLUE, marker="s")
            for i in (count, count + 1):
                corners = [low[i], middle[i], high[i], middle[i]]
                axes.fill(corners, y[i] + np.array([0, -0.3, 0, 0.3]), ORANGE)
            positions += y.tolist()
            names += [truncate_label(name, 24) for name in table["center"]]
            intervals += _format_intervals(table, "effect")
        axes.set_yticks(positions, names)
        axes.set_ylim(positions[-1] + 0.7, -0.7)
        estimates = axes.secondary_yaxis("right")
        estimates.set_yticks(positions, intervals)
        estimates.tick_params(length=0)
        estimates.spines["right"].set_visible(False)
        if result.is_ratio:
            limits = np.clip(axes.get_xlim(), -700, 700)
            ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*np.exp(limits))
            # Evenly spaced ratios would overlap on a wide logarithmic axis.
            if np.ptp(limits) < 2:
                ticks = np.log([tick for tick in {1, *np.round(ticks, 9)} if tick > 0])
                axes.set_xticks(ticks[(limits[0] <= ticks) & (ticks <= limits[1])])
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{np.exp(min(x, 700)):.3g}"))
        axes.set_xlabel(f"{result.effect_label}, with 95% interval")

    row_count = sum(len(table) + 1.5 * bool(group) for group, table in tables.items())
    return render_axes(plot_axes, 0.9 + 0.27 * row_count, fitted=True)


def _format_intervals(table: pd.DataFrame, column: str) -> list[str]:
    rows = table[[column, f"{column}_lower", f"{column}_upper"]].to_numpy()
    return ["{:#.4g} ({:#.4g} to {:#.4g})".format(*row) for row in rows]
