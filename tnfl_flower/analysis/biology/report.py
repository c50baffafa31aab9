"""The gene-set panels that the reports of `explain` and of the DANN share."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tnfl_flower.analysis.multiple_testing import FALSE_DISCOVERY_RATE
from tnfl_flower.reporting import charts
from tnfl_flower.reporting.page import Panel

MAX_DISPLAYED_TERMS, MAX_DISPLAYED_GENES = 15, 10


def build_enrichment_panels(table: pd.DataFrame, query: str, figure: str = "") -> Iterator[Panel]:
    """Yield a panel for each library: its cluster representatives, then the best other terms.

    `query` describes the tested genes, and `figure` is the matching figure of the paper.
    """
    for number, (library, terms) in enumerate(table.groupby("library", sort=False), 1):
        is_representative = (terms["cluster"] == terms["term"]) | (terms["cluster"] == "")
        top = terms[is_representative][:MAX_DISPLAYED_TERMS]
        caption = (
            f"Of the {len(terms)} sets that contain {query}, "
            f"{(terms['q'] <= FALSE_DISCOVERY_RATE).sum()} are enriched against the measured genes "
            "at a false discovery rate of 5%. Terms that share half of their hits are shown once. "
            "Gray terms are not significant." + f" Compare the paper's {figure}." * bool(figure)
        )
        log_p = -np.log10(top["p"].to_numpy(float).clip(1e-300))
        is_enriched = top["q"] <= FALSE_DISCOVERY_RATE
        svg = charts.plot_bars(top["term"], log_p, is_enriched, "\N{MINUS SIGN}log10 p")
        displayed = top[["term", "hits", "size", "fold", "q"]].assign(
            term=top["term"].str.replace("_", " "), genes=top["genes"].map(_format_genes)
        )
        title = f"Gene sets: {library}"
        yield Panel(f"enrichment-{number}", title, caption, top, svg, displayed[:5])


def _format_genes(cell: str) -> str:
    genes = cell.split(";")
    return ", ".join(genes[:MAX_DISPLAYED_GENES]) + " …" * (len(genes) > MAX_DISPLAYED_GENES)
