"""The reports of the `tnfl dann` commands. Panels that show single samples are private."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tnfl_flower.analysis.biology.report import build_enrichment_panels
from tnfl_flower.experiments.dann.run import SELECTED_MODEL
from tnfl_flower.reporting import charts, facets
from tnfl_flower.reporting.findings import Findings
from tnfl_flower.reporting.page import Page, Panel, assign_sections
from tnfl_flower.reporting.style import append_unit
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

type Tables = dict[str, pd.DataFrame]
type Metrics = dict[str, Any]
SIGNIFICANCE_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))


def build_training_page(findings: Findings) -> Page:
    """Return the report of `tnfl dann train`."""
    tables, metrics = findings.tables, findings.metrics
    introduction = (
        f"A pooled clock for {metrics['target']}. If alpha is above 0, its encoder is trained to "
        f"be invariant to {', '.join(metrics['attributes'])}. The test rows come from the training "
        "studies; `tnfl dann evaluate` estimates the error in a new study."
    )
    caption = f"Errors are in {metrics['unit'] or 'the unit of the target'}."
    scores = [Panel.from_table("", caption, findings.summary_table)]
    if (test := tables.get("predictions")) is not None:
        svg = facets.plot_against_identity(test, None, "study", _format_axis_labels(metrics))
        caption = "The line is the identity."
        scores.append(Panel("predicted", "Test rows", caption, test, svg, is_private=True))
    caption = "The inner error is the mean absolute validation error of each fold's best epoch."
    candidates = tables["candidates"].drop(columns=["alpha", "filter"])
    sections = {
        "": scores,
        "Training": [
            Panel.from_table("Candidates", caption, candidates),
            *_plot_training(tables, metrics),
        ],
        "The filter's genes": _describe_genes(tables),
    }
    panels = assign_sections(sections)
    return Page("A domain-adversarial clock", introduction, panels, _format_footer(metrics))


def build_evaluation_page(findings: Findings) -> Page:
    """Return the report of `tnfl dann evaluate`."""
    tables, metrics = findings.tables, findings.metrics
    introduction = (
        f"Each model predicts {metrics['target']} in studies that were held out of its training, "
        "scaling, feature selection and tuning. 'dann' uses the alpha and filter that the inner "
        "folds selected. The rows for single alphas show the whole grid; selecting among them "
        "would use the test data."
    )
    caption = (
        f"Means over held-out studies, with errors in {metrics['unit'] or 'the unit of the target'}"
        ". r is the correlation within a study, so it ignores the study's offset. cv is the "
        "coefficient of variation between studies in percent, for a DANN of its fold-averaged "
        "scores (the paper's figures 2D and 3D). Tissue bias is the variance of the error between "
        "a study's tissues."
    )
    selected = tables["candidates"].query("chosen")[["held_out", "model", "inner_error"]]
    sections = {
        "": [Panel.from_table("", caption, findings.summary_table.dropna(axis=1, how="all"))],
        "Held-out studies": _plot_held_out(tables, metrics),
        "Training": [
            Panel.from_table("Selected candidates", "", selected),
            *_plot_training(tables, metrics),
        ],
        "The filter's genes": _describe_genes(tables),
    }
    panels = assign_sections(sections)
    return Page("The DANN on new studies", introduction, panels, _format_footer(metrics))


def build_intervention_page(findings: Findings) -> Page:
    """Return the report of `tnfl dann intervene`."""
    metrics, tests, rows = (
        findings.metrics,
        findings.tables["tests"],
        findings.tables["predictions"],
    )
    rows = rows.assign(cell=rows["group"] + " at " + rows["age"].map("{:g}".format))
    caption = (
        f"The DANN's tests ({metrics['chosen']}). The difference is the second minus the first. q "
        "is the Benjamini-Hochberg adjusted p within a stratum, across models. tests.csv has every "
        f"model. Tests of groups with fewer than {MIN_CELL_SIZE} subjects, and the figures, are in "
        "the private directory only."
    )
    summary = findings.summary_table
    is_shareable = summary.index.isin(select_shareable_tests(tests).index)
    panels = [Panel.from_table("", caption, summary[is_shareable])]
    if not is_shareable.all():
        panel = Panel.from_table("Small groups", "", summary[~is_shareable])
        panels.append(replace(panel, is_private=True))
    caveat = "A model that cannot separate the controls' ages says little about a treatment. "
    for name, title, prefix, figure in (
        ("age", "Ages among the controls", caveat, "5A"),
        ("treatment", "Groups against the controls", "", "5B"),
    ):
        if len(subset := tests[tests["comparison"] == name]):
            cells = subset.melt("stratum", ["first", "second"], value_name="cell")
            data = rows.merge(cells[["stratum", "cell"]].drop_duplicates())
            data = data.iloc[np.lexsort((data["group"] != metrics["control"], data["age"]))]
            caption = (
                f"{prefix}Each point is a sample. Stars are Welch's tests: * q < 0.05, ** < 0.01, "
                f"*** < 0.001. Compare the paper's figure {figure}."
            )
            svg = _plot_groups(data, subset, _format_axis_labels(metrics)[1])
            panels.append(Panel(name, title, caption, data, svg, is_private=True))
    introduction = (
        f"Predicted {metrics['target']} by {metrics['group']} in {metrics['study']}, from models "
        "trained without that study."
    )
    return Page("Effect of an intervention", introduction, panels, _format_footer(metrics))


def select_shareable_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `tests` in which both groups have `MIN_CELL_SIZE` or more subjects."""
    return tests[tests[["first_n", "second_n"]].min(axis=1) >= MIN_CELL_SIZE]


def _format_footer(metrics: Metrics) -> str:
    overrides = "".join(f" {name} is {value:g}." for name, value in metrics["overrides"].items())
    return (
        f"Preset {metrics['preset']}, up to {metrics['inner_folds']} inner folds, seed "
        f"{metrics['seed']}.{overrides} Invariance supports no causal claim."
    )


def _format_axis_labels(metrics: Metrics) -> tuple[str, str]:
    target = append_unit(metrics["target"], metrics["unit"])
    return f"True {target}", f"Predicted {target}"


def _plot_held_out(tables: Tables, metrics: Metrics) -> Iterator[Panel]:
    error_label = append_unit("Mean absolute error", metrics["unit"])
    scores, folds, predictions = tables["scores"], tables["folds"], tables["predictions"]
    is_candidate = scores["model"].isin(folds["model"])
    rows = scores[~is_candidate]
    svg = charts.plot_dots(rows, "mae", rows["study"], rows["model"], error_label)
    yield Panel("models", "The DANN and the baselines", "Compare the paper's figure 3B.", rows, svg)
    means = folds.groupby(["model", "fold"], sort=False, as_index=False)[["mae", "r2"]].mean()
    caption = "Each fold's model, averaged over studies. Compare the paper's figures 2D and 3C."
    for metric, label in (("mae", error_label), ("r2", "R²")):
        if len(rows := means.dropna(subset=metric)):
            svg = charts.plot_boxes(rows, metric, rows["model"], label)
            yield Panel(f"alphas-{metric}", f"By alpha: {label}", caption, folds, svg)
    selected, labels = (
        predictions[predictions["model"] == SELECTED_MODEL],
        _format_axis_labels(metrics),
    )
    svg = facets.plot_against_identity(selected, selected["study"], None, labels)
    title, caption = "Predicted against true, by study", "The selected DANN, and the identity line."
    yield Panel("predicted", title, caption, selected, svg, is_private=True)
    rows = predictions[predictions["model"].isin(folds["model"])]
    svg = facets.plot_against_identity(rows, rows["model"], "study", labels)
    title = "Predicted against true, by alpha"
    caption = "Means over folds. Compare the paper's figures SA2 and SA3."
    yield Panel("predicted-by-alpha", title, caption, rows, svg, is_private=True)
    if len(rows := scores[is_candidate].dropna(subset="tissue_bias")):
        label = "Variance of the error between tissues"
        svg = charts.plot_dots(rows, "tissue_bias", rows["model"], rows["study"], label)
        yield Panel("tissue-bias", "Tissue bias", "Compare the paper's figure 3E.", rows, svg)
        rows = selected[selected["study"].isin(rows["study"])]
        rows = rows.assign(residual=rows["predicted_age"] - rows["age"])
        label = append_unit("Predicted minus true", metrics["unit"])
        svg = charts.plot_boxes(rows, "residual", rows["study"] + ", " + rows["tissue"], label)
        caption = "The selected DANN. Compare the paper's figure SA4."
        yield Panel("residuals", "Residuals by tissue", caption, rows, svg, is_private=True)


def _plot_training(tables: Tables, metrics: Metrics) -> Iterator[Panel]:
    curves = tables["curves"].drop(columns="held_out", errors="ignore")
    curves = curves.groupby(["model", "epoch"], sort=False, as_index=False).mean()
    curves = curves.melt(["model", "epoch"], var_name="curve")
    is_r2 = curves["curve"].str.startswith("r2_")
    loss_caption = "With alpha above 0, the adversary's loss should stay high."
    r2_caption = "r² of the adversary's class probabilities in the training rows."
    for name, title, caption, figure, rows in (
        ("losses", "Losses", loss_caption, "2B", curves[~is_r2]),
        ("attributes", "Accuracy of the adversary", r2_caption, "2C", curves[is_r2]),
    ):
        facet = rows["curve"].str.removeprefix("r2_").str.replace("_", " ")
        facet = facet.replace("validation error", append_unit("validation error", metrics["unit"]))
        svg = facets.plot_lines(
            rows, "epoch", "value", "model", facet, ("Epoch", "Mean over folds")
        )
        yield Panel(name, title, f"{caption} Compare the paper's figure {figure}.", rows, svg)
    if (probes := tables.get("probes")) is not None:
        grouped = probes.groupby(["attribute", "model"], sort=False, as_index=False)
        means = grouped[["accuracy", "permuted"]].mean()
        null = means.groupby("attribute", sort=False, as_index=False)["permuted"].mean()
        rows = pd.concat([means, null.assign(model="shuffled labels", accuracy=null["permuted"])])
        caption = (
            "In each fold's training rows, which may lack a study, a new logistic regression "
            "predicts each attribute from the latent and is scored on other subjects. An accuracy "
            "above that of shuffled labels means that the latent retains the attribute. Compare "
            "the paper's figure SA1."
        )
        svg = charts.plot_dots(
            rows, "accuracy", rows["attribute"], rows["model"], "Balanced accuracy"
        )
        yield Panel("probe", "Linear probe", caption, means, svg)


def _describe_genes(tables: Tables) -> Iterator[Panel]:
    if (genes := tables.get("genes")) is None:
        return
    caption = (
        "The consensus holds the genes that every fold's filter selects. genes.csv ranks them. "
        "If the clock has no filter, they are those of the best candidate that has one."
    )
    runs = genes.groupby(genes.get("held_out", np.zeros(len(genes))), sort=False)
    counts = runs["consensus"].agg(in_any_fold="size", consensus="sum")
    yield Panel.from_table("", caption, counts.reset_index(drop="held_out" not in genes))
    if (enrichment := tables.get("enrichment")) is None:
        return
    query = "consensus genes"
    if "held_out" in enrichment:
        # The median over held-out studies keeps one extreme run from ranking a term first.
        by_term = enrichment.sort_values("p").groupby(["library", "term"], sort=False)
        enrichment = by_term.nth(enrichment["held_out"].nunique() // 2).assign(cluster="")
        query += " (the median run of each)"
    yield from build_enrichment_panels(enrichment, query)


def _plot_groups(data: pd.DataFrame, tests: pd.DataFrame, label: str) -> bytes:
    """Plot each stratum's predictions by model and group, and mark the significant tests."""
    models = tests["model"].unique().tolist()

    def plot_stratum(axes: Axes, rows: pd.DataFrame) -> None:
        stratum_tests = tests[tests["stratum"] == rows["stratum"].iloc[0]]
        cells = pd.unique(stratum_tests[["first", "second"]].to_numpy().ravel()).tolist()
        width, spacing = 0.8 / len(cells), 0.1 * np.ptp(rows["predicted_age"])

        def get_position(model: str, cell: str) -> float:
            return models.index(model) + width * (cells.index(cell) + 0.5) - 0.4

        for (model, cell), values in rows.groupby(["model", "cell"], sort=False)["predicted_age"]:
            style, x = facets.get_series_style(cell, data["cell"]), get_position(model, cell)
            options: dict[str, Any] = {"showfliers": False, "showcaps": False}
            options |= {
                f"{part}props": {"color": style["color"]} for part in ("box", "whisker", "median")
            }
            axes.boxplot(values, positions=[x], widths=0.8 * width, **options)
            axes.plot(np.full(len(values), x), values, **style, ls="", ms=2.5)
        significant = stratum_tests[stratum_tests["q"] < SIGNIFICANCE_STARS[-1][0]]
        for model, model_tests in significant.groupby("model"):
            top = rows["predicted_age"][rows["model"] == model].max()
            for level, test in enumerate(model_tests.itertuples(), 1):
                ends = [get_position(model, test.first), get_position(model, test.second)]
                y = top + level * spacing
                axes.plot(ends, [y, y], color="black", lw=0.8)
                stars = next(stars for limit, stars in SIGNIFICANCE_STARS if test.q < limit)
                axes.text(sum(ends) / 2, y, stars, ha="center")
        axes.set_xticks(range(len(models)), [model.replace("-", "\n") for model in models])

    return facets.plot_facets(
        data, data["stratum"], plot_stratum, ("", label), across=1, height=2.8
    )
