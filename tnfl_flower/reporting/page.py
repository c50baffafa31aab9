"""The structure of every HTML report, and its rendering."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from jinja2 import Environment, StrictUndefined

from tnfl_flower.reporting.template import PAGE_TEMPLATE


@dataclass(frozen=True)
class Panel:
    """A figure, a table or a paragraph of a report.

    `svg` is saved as `figures/NAME.svg`, and `data`, the table behind it, as `figures/NAME.csv`.
    `displayed_table` is printed on the page, with the format specifications in `formats` by
    column. A panel that `is_private` shows single samples: it goes to the private directory only.
    """

    name: str
    title: str
    caption: str
    data: pd.DataFrame
    svg: bytes
    displayed_table: pd.DataFrame | None = None
    section: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    is_private: bool = False

    @classmethod
    def from_table(
        cls, title: str, caption: str, table: pd.DataFrame, formats: Mapping[str, str] | None = None
    ) -> Panel:
        """Return a panel without a figure."""
        return cls("", title, caption, table, b"", table, formats=formats or {})


@dataclass(frozen=True)
class Page:
    """A report. `highlights` are (value, label) pairs, shown in large type at the top."""

    title: str
    introduction: str
    panels: Sequence[Panel]
    footer: str
    highlights: Sequence[tuple[str, str]] = ()


def assign_sections(sections: Mapping[str, Iterable[Panel]]) -> list[Panel]:
    """Return all panels in order, each with the heading of its section."""
    return [replace(panel, section=name) for name, panels in sections.items() for panel in panels]


def render_page(page: Page, versions: Mapping[str, str]) -> str:
    """Return `page` as one self-contained HTML document in which all text is escaped."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(format_cell=format_cell, to_data_url=_to_data_url)
    return environment.from_string(PAGE_TEMPLATE).render(page=page, versions=versions)


def format_cell(value: Any, specification: str = "") -> str:
    """Return `value` as the text of a table cell. A missing value becomes a dash."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format(value, specification or (".2g" if 0 < abs(value) < 0.1 else ".2f"))
    return str(value)


def _to_data_url(svg: bytes) -> str:
    """An SVG that is loaded as an image cannot run scripts, whatever text it contains."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
