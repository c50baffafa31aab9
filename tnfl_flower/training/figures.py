"""The figures of a training run. Each is drawn from site-level statistics and returned as SVG."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from tnfl_flower.reporting.style import (
    BLUE,
    COLORS,
    GRAY,
    MARKERS,
    MAX_LABELED_CENTERS,
    ORANGE,
    render_axes,
    truncate_label,
)

MAX_UNUSED_EDGES = 400


def plot_route(route: list[str], edges: list[tuple[str, str]] | None) -> bytes:
    """Plot the centers on a circle, with the route and the trusted edges that it does not use."""
    centers = list(dict.fromkeys(route))
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(centers)) / len(centers)
    positions = {
        name: (np.cos(angle), np.sin(angle)) for name, angle in zip(centers, angles, strict=True)
    }
    has_labels, used_edges = len(centers) <= MAX_LABELED_CENTERS, set(pairwise(route))
    unused_edges = {edge for edge in edges or () if edge[0] != edge[1]} - used_edges
    radius = 9 if has_labels else 2

    def plot_axes(axes: Axes) -> None:
        visible_unused = unused_edges if len(unused_edges) < MAX_UNUSED_EDGES else ()
        for subset, color, width in ((visible_unused, GRAY, 0.7), (used_edges, BLUE, 1.8)):
            for edge in sorted(subset):
                start, end = (positions[name] for name in edge)
                arrow = FancyArrowPatch(start, end, arrowstyle="-|>", color=color, lw=width)
                arrow.set(connectionstyle="arc3,rad=0.12", mutation_scale=1.3 * radius)
                arrow.shrinkA = arrow.shrinkB = radius
                axes.add_artist(arrow)
        colors = [ORANGE] + [BLUE] * (len(centers) - 1)
        axes.scatter(np.cos(angles), np.sin(angles), s=(1.4 * radius) ** 2, c=colors, zorder=3)
        for name, (x, y) in positions.items() if has_labels else ():
            hops = ", ".join(str(hop) for hop, center in enumerate(route, 1) if center == name)
            alignment = "center" if abs(x) < 0.05 else "left" if x > 0 else "right"
            label = f"{truncate_label(name)} ({truncate_label(hops)})"
            axes.text(1.12 * x, 1.14 * y, label, ha=alignment, va="center")
        axes.set(position=(0, 0, 1, 1), xlim=(-2.15, 2.15), ylim=(-1.3, 1.3))
        axes.axis("off")

    return render_axes(plot_axes)


def plot_error_by_center(centers: pd.DataFrame, overall_mae: float, label: str) -> bytes:
    """Plot the column `mae` by `center`, with a line at `overall_mae`."""
    centers = centers.dropna(subset="mae").sort_values("mae", ascending=False, kind="stable")

    def plot_axes(axes: Axes) -> None:
        axes.hlines(range(len(centers)), 0, centers["mae"], BLUE, lw=min(18, 190 / len(centers)))
        axes.axvline(overall_mae, color=ORANGE, label=f"All centers: {overall_mae:.3g}")
        _label_rows(axes, centers["center"].tolist())
        axes.set(xlim=(0, None), xlabel=label)
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.975))

    return render_axes(plot_axes)


def plot_bin_means(means: pd.DataFrame, column: str, labels: tuple[str, str]) -> bytes:
    """Plot `column` against `age` by center, with the line that a perfect clock would follow."""
    has_labels = means["center"].nunique() <= MAX_LABELED_CENTERS
    series = dict(iter(means.groupby("center", sort=False))) if has_labels else {"": means}

    def plot_axes(axes: Axes) -> None:
        handles = []
        for index, rows in enumerate(series.values()):
            color, marker = COLORS[index % len(COLORS)], MARKERS[index // len(COLORS)]
            handles += axes.plot(rows["age"], rows[column], marker, color=color, ms=4.5, alpha=0.85)
        axes.set(position=(0.1, 0.12, 0.51, 0.84), xlabel=labels[0], ylabel=labels[1])
        if has_labels:
            names, size = [*map(truncate_label, series)], 9 if len(series) < 20 else 6.5
            axes.legend(
                handles, names, frameon=False, fontsize=size, loc=2, bbox_to_anchor=(1.03, 1)
            )
        if column == "residual":
            axes.axhline(0, color=GRAY, lw=0.8, zorder=0)
        else:
            bounds = *axes.get_xlim(), *axes.get_ylim()
            limits = min(bounds), max(bounds)
            axes.plot(limits, limits, color=GRAY, lw=0.8, zorder=0)
            axes.set(xlim=limits, ylim=limits)

    return render_axes(plot_axes)


def plot_disclosure(audits: pd.DataFrame) -> bytes:
    """Plot each hop's membership inference `auc`, with the interval `lower` to `upper`."""
    audits, rows = audits[::-1], range(len(audits))

    def plot_axes(axes: Axes) -> None:
        axes.hlines(rows, audits["lower"], audits["upper"], BLUE, lw=1.2)
        axes.plot(audits["auc"], rows, "o", color=BLUE, ms=min(5, 190 / len(audits)))
        axes.axvline(0.5, color=GRAY, lw=0.8)
        _label_rows(axes, (audits["hop"].astype(str) + ". " + audits["center"]).tolist())
        axes.set(xlim=(min(0.3, audits["lower"].min()), 1), xlabel="Membership AUC (0.5: chance)")

    return render_axes(plot_axes)


def _label_rows(axes: Axes, names: list[str]) -> None:
    labels = [*map(truncate_label, names)] if len(names) <= MAX_LABELED_CENTERS else []
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(-0.7, len(names) - 0.3), ylabel="" if labels else "Centers")
