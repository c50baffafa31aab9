"""Faceted charts, with one subplot for each subset of a table."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tnfl_flower.reporting.style import BLUE, COLORS, GRAY, MARKERS, render_figure, truncate_label

MAX_FACETS = 24


def plot_facets(
    data: pd.DataFrame,
    facet: pd.Series | None,
    plot: Callable[[Axes, pd.DataFrame], None],
    labels: tuple[str, str],
    across: int = 3,
    height: float = 2.1,
) -> bytes:
    """Call `plot` for each value of `facet`, in `across` columns of `height` inches.

    Lines styled by `get_series_style` share one legend. Without `facet` there is one subplot.
    """
    facets = [("", data)] if facet is None else list(data.groupby(facet, sort=False))[:MAX_FACETS]
    across = min(across, len(facets))
    row_count = math.ceil(len(facets) / across)

    def plot_figure(figure: Figure) -> None:
        handles: dict[object, Line2D] = {}
        for position, (name, rows) in enumerate(facets, 1):
            axes = figure.add_subplot(row_count, across, position)
            plot(axes, rows)
            axes.set_title(truncate_label(str(name), 96 // across), fontsize=9)
            axes.tick_params(labelsize=8)
            handles |= {line.get_label(): line for line in axes.lines if line.get_gid() == "named"}
        figure.supxlabel(labels[0], fontsize=9.5)
        figure.supylabel(labels[1], fontsize=9.5)
        if len(handles) > 1:
            names = [truncate_label(str(name), 24) for name in handles]
            figure.legend(
                handles.values(), names, loc="outside right upper", frameon=False, fontsize=8
            )

    return render_figure(plot_figure, 0.5 + height * row_count, fitted=True)


def get_series_style(name: object, names: pd.Series) -> dict:
    """Return the color and marker of the series `name`, which are the same in every facet."""
    i = names.unique().tolist().index(name)
    marker = MARKERS[i // len(COLORS) % len(MARKERS)]
    return {
        "color": COLORS[i % len(COLORS)],
        "marker": marker,
        "label": str(name),
        "gid": "named",
    }


def plot_lines(
    data: pd.DataFrame,
    x: str,
    y: str,
    series: str,
    facet: pd.Series | None,
    labels: tuple[str, str],
) -> bytes:
    """Plot `y` against `x`, with one line for each value of the column `series`."""

    def plot_axes(axes: Axes, rows: pd.DataFrame) -> None:
        for name, subset in rows.groupby(series, sort=False):
            style = get_series_style(name, data[series])
            style["ls"] = "-" if style["marker"] == MARKERS[0] else "--"
            axes.plot(subset[x], subset[y], **style, lw=1.2, ms=3, markevery=len(subset) // 20 + 1)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=data[x].dtype.kind == "i"))

    facet_count = 1 if facet is None else facet.nunique()
    return plot_facets(
        data,
        facet,
        plot_axes,
        labels,
        2 if facet_count in (2, 4) else 3,
        2.1 if facet_count > 1 else 3,
    )


def plot_against_identity(
    data: pd.DataFrame, facet: pd.Series | None, series: str | None, labels: tuple[str, str]
) -> bytes:
    """Plot `predicted_age` against `age`, with the identity line."""
    values = data[["age", "predicted_age"]].to_numpy(float)

    def plot_axes(axes: Axes, rows: pd.DataFrame) -> None:
        axes.plot(*[[values.min(), values.max()]] * 2, color=GRAY, lw=0.8)
        # Thousands of points make a page slow, and add no information.
        rows = rows[:: len(rows) // 600 + 1]
        for name, subset in rows.groupby(
            rows[series] if series else np.zeros(len(rows)), sort=False
        ):
            style = (
                get_series_style(name, data[series]) if series else {"color": BLUE, "marker": "o"}
            )
            axes.plot(subset["age"], subset["predicted_age"], **style, ls="", ms=3, alpha=0.7)

    is_single = facet is None or facet.nunique() == 1
    return plot_facets(data, facet, plot_axes, labels, height=3.6 if is_single else 2.1)
