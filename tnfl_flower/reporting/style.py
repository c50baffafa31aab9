"""SVG rendering and the style that all figures share. The palette is colorblind-safe."""

import io
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GRAY = "#0072B2", "#D55E00", "#9AA0A6"
COLORS = (BLUE, "#E69F00", "#009E73", ORANGE, "#CC79A7", "#56B4E9", "#333333")
MARKERS = "o^sD"
MAX_LABELED_CENTERS = 28
RC_PARAMETERS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tnfl",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render_axes(plot: Callable[[Axes], None], height: float = 4.6, fitted: bool = False) -> bytes:
    """Return the SVG of one axes that `plot` fills. See `render_figure` for the parameters."""

    def plot_figure(figure: Figure) -> None:
        plot(figure.add_subplot() if fitted else figure.add_axes((0.2, 0.12, 0.76, 0.84)))

    return render_figure(plot_figure, height, fitted)


def render_figure(plot: Callable[[Figure], None], height: float, fitted: bool) -> bytes:
    """Return the SVG of a figure of `height` inches that `plot` fills.

    `fitted` selects the constrained layout, which fits any labels but takes twice the time.
    """
    with matplotlib.rc_context(RC_PARAMETERS), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser renders the text, so glyphs that matplotlib's font lacks are harmless.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(7.6, height), layout="constrained" if fitted else None)
        plot(figure)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return svg.getvalue()


def truncate_label(label: str, max_length: int = 18) -> str:
    """Return `label` with only printable characters, and at most `max_length` of them."""
    label = "".join(character if character.isprintable() else " " for character in label)
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def append_unit(label: str, unit: str) -> str:
    """Return `label` followed by `unit` in parentheses, if there is a unit."""
    return f"{label} ({unit})" if unit else label
