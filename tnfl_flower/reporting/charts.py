"""Charts with one row for each category. Each function returns an SVG."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tnfl_flower.reporting.style import (
    BLUE,
    COLORS,
    GRAY,
    MARKERS,
    ORANGE,
    render_axes,
    truncate_label,
)


def plot_dots(
    data: pd.DataFrame, value: str, categories: pd.Series, series: pd.Series | None, label: str
) -> bytes:
    """Plot the column `value` by category, with `VALUE_lower` to `VALUE_upper` if present."""
    category_index, names = pd.factorize(categories)
    series_index, series_names = pd.factorize(
        categories.map(lambda _: "") if series is None else series
    )

    def plot_axes(axes: Axes) -> None:
        handles = []
        for i in range(len(series_names)):
            subset, y = (
                data[series_index == i],
                category_index[series_index == i] + 0.7 * ((i + 0.5) / len(series_names) - 0.5),
            )
            color, marker = COLORS[i % len(COLORS)], MARKERS[i % len(MARKERS)]
            if f"{value}_lower" in subset:
                axes.hlines(y, subset[f"{value}_lower"], subset[f"{value}_upper"], color, lw=1.1)
            handles += axes.plot(subset[value], y, marker, color=color, ms=4.5)
        if len(series_names) > 1:
            axes.legend(
                handles, series_names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
            )
            axes.hlines(
                np.arange(len(names) - 1) + 0.5,
                0,
                1,
                "#E4E4E4",
                lw=0.6,
                transform=axes.get_yaxis_transform(),
            )
        _label_axes(axes, names, label)

    return render_axes(
        plot_axes, _compute_height(len(names) * (0.2 + 0.06 * len(series_names))), fitted=True
    )


def plot_boxes(data: pd.DataFrame, value: str, categories: pd.Series, label: str) -> bytes:
    """Plot the median and quartiles of `value` by category, with whiskers to the extremes."""
    groups = {name: subset.dropna() for name, subset in data[value].groupby(categories, sort=False)}

    def plot_axes(axes: Axes) -> None:
        axes.boxplot(
            list(groups.values()),
            positions=range(len(groups)),
            orientation="horizontal",
            whis=(0, 100),
            widths=0.55,
            patch_artist=True,
            boxprops={"facecolor": "#CFE4F2", "edgecolor": BLUE},
            medianprops={"color": ORANGE, "linewidth": 2},
        )
        # One center with a tiny error can change by thousands of percent, which hides the boxes.
        upper_quartile = data[value].abs().quantile(0.75)
        if data[value].abs().max() > 20 * upper_quartile > 0:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(upper_quartile) - 1))
            axes.xaxis.set_major_formatter("{x:g}")
        _label_axes(axes, list(groups), label)

    return render_axes(plot_axes, _compute_height(0.34 * len(groups)), fitted=True)


def plot_bars(
    names: pd.Series, values: Any, is_highlighted: Any, label: str, ticks: Any = None
) -> bytes:
    """Plot horizontal bars, gray unless `is_highlighted`, with optional reference `ticks`."""
    colors = np.where(is_highlighted, np.where(np.asarray(values) < 0, ORANGE, BLUE), GRAY)

    def plot_axes(axes: Axes) -> None:
        axes.barh(range(len(names)), values, 0.7, color=colors)
        if ticks is not None:
            axes.plot(ticks, range(len(names)), "|", color="black", ms=9)
        _label_axes(axes, names.tolist(), label)

    return render_axes(plot_axes, _compute_height(0.22 * len(names)), fitted=True)


def plot_forgetting_steps(data: pd.DataFrame) -> bytes:
    """Plot forgetting after each later hop, with one line for each hop of a first visit."""

    def plot_axes(axes: Axes) -> None:
        color_scale = matplotlib.cm.ScalarMappable(
            matplotlib.colors.Normalize(0.5, data["visited"].max() + 0.5), "viridis"
        )
        for visited, subset in data.groupby("visited"):
            color = color_scale.to_rgba(visited)
            axes.plot([visited, *subset["scored"]], [0, *subset["percent"]], ".-", color=color)
        axes.axhline(0, color=GRAY, lw=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Hop after which it is scored", ylabel="Median change in error (%)")
        ticks = MaxNLocator(integer=True, min_n_ticks=1)
        axes.figure.colorbar(color_scale, ax=axes, label="Hop at which it was visited", ticks=ticks)

    return render_axes(plot_axes, 3.4, fitted=True)


def _label_axes(axes: Axes, names: Sequence[str], label: str) -> None:
    axes.axvline(0, color=GRAY, lw=0.8)
    axes.set_yticks(range(len(names)), [truncate_label(name, 52) for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=label)


def _compute_height(content_height: float) -> float:
    return max(0.75 + content_height, 1.3)
