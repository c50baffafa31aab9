"""The HTML report of an explanation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tnfl_flower.analysis.biology.report import build_enrichment_panels
from tnfl_flower.analysis.explanation.null import MIN_TEST_SUBJECTS
from tnfl_flower.analysis.multiple_testing import FALSE_DISCOVERY_RATE
from tnfl_flower.reporting import charts, facets
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.reporting.page import Page, Panel, assign_sections
from tnfl_flower.reporting.style import BLUE, GRAY, ORANGE, append_unit, truncate_label

MAX_DISPLAYED_FEATURES, MAX_DISPLAYED_PAIRS = 20, 10
RECURRENCE_CAPTION = " Recurs is the fraction of the other clocks that also rank it at the top."
HEADERS = {
    "mean": "mean synergy",
    "null_mean": "null mean",
    "rms": "RMS synergy",
    "null_rms": "null RMS",
    "string_score": "STRING score",
    "string_edges": "STRING edges",
    "string_p": "STRING p",
    "settings": "searches",
}


def build_page(findings: Findings) -> Page:
    """Return the report: the main findings, then features, biology, interactions and experts."""
    report, metrics = _Report(findings), findings.metrics
    features, pairs = findings.tables["features"], findings.tables["pairs"]
    top_features = ", ".join(map(report.format_feature, features["feature"][:3]))
    rows = "test rows" if metrics["test_rows"] else "rows, which may have trained the clock"
    introduction = (
        f"The most influential features are {top_features}. {report.describe_pairs()} The "
        f"explanation uses {metrics['people']} subjects ({metrics['rows']} {rows}). It describes "
        "the model: a feature that the clock uses need not be a cause, and one that it ignores "
        "may be redundant with another."
    )
    if not metrics["has_ages"]:
        introduction += f" The data have no {metrics['target']}, so bins use the predictions."
    share = features["age_rms"].nlargest(10).sum() / (features["age_rms"].sum() or 1)
    highlights = [(f"{share:.0%}", f"of all influence is in the top {min(len(features), 10)}")]
    if "confirmed" in pairs:
        highlights.append((f"{pairs['confirmed'].sum()} of {len(pairs):,}", "pairs are confirmed"))
    if metrics["libraries"]:
        q_values = findings.tables.get("enrichment", pd.DataFrame({"q": []}))["q"]
        highlights.append((f"{(q_values <= FALSE_DISCOVERY_RATE).sum()}", "gene sets are enriched"))
    sections = {
        "Features": report.build_feature_panels(),
        "Biology of the top features": report.build_biology_panels(),
        "Pairs": report.build_pair_panels(),
        "Groups": report.build_group_panels(),
        "Experts": report.build_expert_panels(),
    }
    footer = (
        f"Stability is measured over {metrics['other_clocks']} other clocks."
        if metrics["other_clocks"]
        else "Rankings change with the seed. Pass other clocks with --also to see which recur."
    )
    return Page("Clock explanation", introduction, assign_sections(sections), footer, highlights)


def _build_text_panel(text: str) -> Panel:
    return Panel.from_table("", text, pd.DataFrame())


class _Report:
    def __init__(self, findings: Findings) -> None:
        self.tables, self.metrics = findings.tables, findings.metrics
        self.genes = self.tables["features"].set_index("feature").get("genes", {})
        self.target, pairs = self.metrics["target"], self.tables["pairs"]
        self.confirmed_count = pairs["confirmed"].sum() if "confirmed" in pairs else 0
        self.bin_label = append_unit(f"Mean {self.target} of the bin", self.metrics["unit"])
        self.output_labels = {
            "age": append_unit(f"predicted {self.target}", self.metrics["unit"]),
            "routing": f"weight of expert {self.metrics['expert']}",
        }

    def format_feature(self, feature: str) -> str:
        gene = self.genes.get(feature, "").partition(";")[0]
        return feature if gene in feature.upper() else f"{feature} ({gene})"

    def describe_pairs(self) -> str:
        pairs = self.tables["pairs"]
        if not pairs["rms"].any():
            return "This clock is additive: no pair of features has any synergy."
        if "confirmed" not in pairs:
            return (
                f"Pairs are not tested, which needs {self.target} for {MIN_TEST_SUBJECTS} subjects."
            )
        return (
            f"The true {self.target} confirms an interaction in {self.confirmed_count} of "
            f"{len(pairs):,} pairs, at a false discovery rate of 5%."
        )

    def build_feature_panels(self) -> Iterator[Panel]:
        yield self._build_influence_panel(self.metrics["by"])
        if (trends := self.tables.get("trends")) is not None:
            labels = self.bin_label, "Mean value (training standard deviations)"
            caption = (
                f"The measured values of the top features, in bins of {self.target}. Zero is the "
                "training mean. Each point is a mean over at least 5 subjects."
            )
            svg = self._plot_features(trends, "age", "mean", labels)
            yield Panel("trends", f"Top features against {self.target}", caption, trends, svg)
        labels = "Quantile of the feature", f"Change in {self.output_labels[self.metrics['by']]}"
        svg = self._plot_features(self.tables["curves"], "quantile", "change", labels)
        caption = (
            "The mean change in the output when one feature is set to each of ten quantiles for "
            "all subjects, relative to its lowest quantile."
        )
        yield Panel("curves", "Response curves", caption, self.tables["curves"], svg)
        if self.metrics["by"] != "age":
            yield self._build_influence_panel("age")

    def build_expert_panels(self) -> Iterator[Panel]:
        if (routing := self.tables.get("routing")) is None:
            return
        data = routing.assign(expert="Expert " + routing["expert"].astype(str))
        labels = self.bin_label, "Mean routing weight"
        caption = (
            "The prediction is a weighted mean of experts. The weight of expert "
            f"{self.metrics['expert']} increases most with {self.target}. Each point is a mean "
            "over at least 5 subjects."
        )
        if self.metrics["experts_follow_target"]:
            caption += (
                f" These experts follow {self.target} by construction: the default method assigns "
                "one interval to each, so the pattern is not a biological finding."
            )
        svg = facets.plot_lines(data, "age", "weight", "expert", None, labels)
        yield Panel("routing", f"Routing by {self.target}", caption, routing, svg)
        if self.metrics["by"] != "routing":
            yield self._build_influence_panel("routing")

    def build_biology_panels(self) -> Iterator[Panel]:
        query = f"genes of the top {self.metrics['top']} features"
        if (table := self.tables.get("places")) is not None:
            caption = (
                f"The number of the top {self.metrics['top']} features in each gene region and "
                "CpG island context. Ticks are the counts expected from all of the clock's "
                "features. Gray bars are not significant at a false discovery rate of 5%."
            )
            names, is_enriched = (
                table["kind"] + ": " + table["term"],
                table["q"] <= FALSE_DISCOVERY_RATE,
            )
            svg = charts.plot_bars(names, table["hits"], is_enriched, "Features", table["expected"])
            yield Panel("places", "Genomic context of the CpGs", caption, table, svg)
        enrichment = self.tables.get("enrichment", pd.DataFrame({"library": []}))
        yield from build_enrichment_panels(enrichment, query)
        if unmatched := sorted(set(self.metrics["libraries"]) - set(enrichment["library"])):
            yield _build_text_panel(f"No set of {', '.join(unmatched)} contains {query}.")

    def build_pair_panels(self) -> Iterator[Panel]:
        pairs = self.tables["pairs"]
        if not pairs["rms"].any():
            return
        names = pairs[["feature_a", "feature_b"]].map(self.format_feature)
        pairs = pairs.assign(pair=[*map(" \N{MULTIPLICATION SIGN} ".join, names.to_numpy())])
        columns = ["pair", "mean", "null_mean", "rms", "null_rms", "q", "recurs", "string_score"]
        caption = (
            "Synergy is the joint effect of two features on the prediction, beyond the sum of "
            "their single effects. Its mean mostly follows their correlation, so pairs are ranked "
            f"by its root mean square (RMS) over subjects. {self.describe_pairs()} Gray pairs may "
            "be artifacts of the model."
        )
        if "confirmed" in pairs:
            caption += " Ticks are the null: the RMS that chance exceeds in 5% of additive cohorts."
        if "string_score" in pairs:
            is_linked = pairs["string_score"] > 0
            caption += (
                f" STRING links {is_linked[:100].mean():.0%} of the first 100 pairs, and "
                f"{is_linked.mean():.0%} of all pairs."
            )
        top, label = pairs[:MAX_DISPLAYED_PAIRS], f"RMS synergy in {self.output_labels['age']}"
        is_confirmed, ticks = top.get("confirmed", False), top.get("null_rms")
        svg = charts.plot_bars(top["pair"], top["rms"], is_confirmed, label, ticks)
        if self.confirmed_count:
            table = pairs[pairs["confirmed"]][:MAX_DISPLAYED_PAIRS].filter(columns)
            table = table.rename(columns=HEADERS)
            note = "pairs.csv has all pairs." + RECURRENCE_CAPTION * ("recurs" in pairs)
            yield Panel.from_table("Strongest confirmed pairs", note, table)
        yield Panel("pairs", "Strongest pairs in the model", caption, top.drop(columns="pair"), svg)

    def build_group_panels(self) -> Iterator[Panel]:
        if (edges := self.tables.get("edges")) is None:
            return
        groups, has_string = self.tables["groups"], "string_score" in edges
        hubs = self.tables.get("hubs", pd.DataFrame({"feature": []}))
        if self.confirmed_count:
            yield self._build_network_panel(edges, set(hubs["feature"]))
            groups = groups.query("rank == 1 and size in (3, 4, 6, 8)")
        else:
            yield _build_text_panel(
                "No pair is confirmed, so no network or hub is drawn: any neural network has some "
                "synergy. groups.csv, hubs.csv and edges.csv have the results of the search."
            )
            groups = groups[groups.reindex(columns=["q"])["q"] <= FALSE_DISCOVERY_RATE]
        caption = (
            "Cohesion is the geometric mean of each member's synergy with the group that it "
            f"joined. For up to four features, q tests their product against the true {self.target}"
            "; a group with q above 0.05 may be an artifact of the model."
            + " STRING p compares its edge count with genes of similar degree." * has_string
            + RECURRENCE_CAPTION * ("recurs" in groups)
        )
        if len(groups):
            members = groups["members"].str.replace(";", ", ")
            table = groups.assign(search=self._format_searches(groups), members=members).filter(
                ["search", "members", "cohesion", "q", "recurs", "string_edges", "string_p"]
            )
            yield Panel.from_table("Best groups", caption, table.rename(columns=HEADERS))
        if self.confirmed_count and len(hubs):
            table = hubs.assign(feature=hubs["feature"].map(self.format_feature))[:10]
            caption = "The number of searches and of groups in which each feature occurs."
            yield Panel.from_table("Hubs", caption, table.rename(columns=HEADERS))

    def _plot_features(self, table: pd.DataFrame, x: str, y: str, labels: tuple[str, str]) -> bytes:
        data = table.assign(feature=table["feature"].map(self.format_feature))
        return facets.plot_lines(data, x, y, "feature", None, labels)

    def _build_influence_panel(self, measure: str) -> Panel:
        top = self.tables["features"].nlargest(MAX_DISPLAYED_FEATURES, f"{measure}_rms")
        names, output = top["feature"].map(self.format_feature), self.output_labels[measure]
        caption = (
            "Each feature is moved from its 5th to its 95th percentile, with the other features "
            "unchanged. Bars are the mean change, and ticks its root mean square over subjects, "
            "which ranks the features."
        )
        if "recurs" in top and measure == self.metrics["by"]:
            names += top["recurs"].map(lambda x: "" if np.isnan(x) else f", recurs {x:.0%}")
            caption += RECURRENCE_CAPTION
        mean = top[f"{measure}_influence"]
        ticks = top[f"{measure}_rms"] * np.where(mean < 0, -1, 1)
        svg = charts.plot_bars(names, mean, True, f"Change in {output}", ticks)
        title = f"Influence on the {output.partition(' (')[0]}"
        return Panel(f"features-{measure}", title, caption, top, svg)

    def _format_searches(self, table: pd.DataFrame) -> pd.Series:
        subgroup = table["people"].replace("young", f"up to about {self.metrics['young']:g}")
        return table["measure"].replace("age", "prediction") + ", " + subgroup

    def _build_network_panel(self, edges: pd.DataFrame, hubs: set[str]) -> Panel:
        has_string = "string_score" in edges

        def plot_network(axes: Axes, rows: pd.DataFrame) -> None:
            members = pd.unique(rows[["feature_a", "feature_b"]].to_numpy().ravel())
            angles = 2 * np.pi * (np.arange(len(members)) + 0.5) / len(members)
            positions = dict(zip(members, np.c_[np.sin(angles), np.cos(angles)], strict=True))
            widths = 3 * (rows["rms"] / edges["rms"].max()).fillna(0) ** 2
            for edge, width in zip(rows.itertuples(), widths, strict=True):
                endpoints = np.c_[positions[edge.feature_a], positions[edge.feature_b]]
                axes.plot(*endpoints, color=GRAY, lw=width)
                if has_string and edge.string_score:
                    axes.plot(*endpoints, color="black", lw=1.2, ls="--")
            for name, (x, y) in positions.items():
                axes.plot(x, y, "o", color=ORANGE if name in hubs else BLUE, ms=9)
                lines = (truncate_label(s, 14) for s in self.format_feature(name).split(" ", 1))
                text, alignment = (
                    "\n".join(lines) + "+" * (name in hubs),
                    "left" if x > 0 else "right",
                )
                axes.text(1.2 * x, 1.2 * y, text, ha=alignment, va="center", size=8)
            axes.set(xlim=(-2.4, 2.4), ylim=(-1.4, 1.4))
            axes.axis("off")

        caption = (
            "The largest group of each search, extended from a strong pair one feature at a time. "
            f"Gray lines are pair synergies{', and dashed lines STRING edges' * has_string}. Hubs, "
            "marked +, occur in over half of the searches."
        )
        searches = self._format_searches(edges)
        svg = facets.plot_facets(edges, searches, plot_network, ("", ""), across=2, height=2.6)
        return Panel("groups", "Largest group of each search", caption, edges, svg)
