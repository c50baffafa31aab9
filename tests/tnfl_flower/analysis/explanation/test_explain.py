"""`explain` against planted effects and exhaustive answers, and its report."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.support.planted_effects import MAIN_EFFECTS, PAIR, TRIPLE, simulate_planted_cohort
from tnfl_flower import TnflError, explain, train
from tnfl_flower.analysis.explanation import features, synergy
from tnfl_flower.analysis.explanation.analysis import compute_bin_means, match_expert


@pytest.mark.slow
def test_planted_effects_rank_first_and_recur():
    table = simulate_planted_cohort(has_interactions=True)
    clocks = [train(table, backbone="mlp", method="pooled", seed=seed).clock for seed in (0, 1)]
    findings = explain(clocks[0], table, also=clocks[1:])
    tables = findings.tables
    assert set(tables["features"]["feature"][:9]) == {*MAIN_EFFECTS, *PAIR, *TRIPLE}
    confirmed = tables["pairs"].query("confirmed")
    assert confirmed.index.tolist() == [0]
    assert set(confirmed.iloc[0][["feature_a", "feature_b"]]) == set(PAIR)
    assert confirmed["coefficient"][0] == pytest.approx(3, abs=0.4)
    # For independent features the mean misses the interaction, and the RMS does not.
    assert abs(confirmed["mean"][0]) < 0.3 < confirmed["null_rms"][0] < confirmed["rms"][0] / 3
    triples = tables["groups"].query("size == 3 and rank == 1")
    assert [set(members.split(";")) for members in triples["members"]] == [set(TRIPLE)] * 2
    assert (triples["q"] < 0.001).all() and (triples["recurs"] == 1).all()
    assert set(TRIPLE) <= set(tables["hubs"]["feature"])
    assert tables["features"]["recurs"][:4].all() and not tables["features"]["recurs"][10:].any()
    panels = findings.build_page(findings).panels
    assert "groups" in [panel.name for panel in panels] and panels[-1].title == "Hubs"


def test_screening_matches_exhaustive_ranking(result, table, monkeypatch):
    exhaustive = explain(result.clock, table).tables["pairs"]
    monkeypatch.setattr(features, "SCREENING_ROW_COUNT", 100)
    monkeypatch.setattr(synergy, "SCREENING_ROW_COUNT", 100)
    monkeypatch.setattr(synergy, "EXACT_PAIR_COUNT", 50)
    screened = explain(result.clock, table).tables["pairs"]
    assert set(screened["rows"]) == {100, 400, 600}
    columns = ["feature_a", "feature_b", "mean", "rms"]
    pd.testing.assert_frame_equal(screened[columns][:20], exhaustive[columns][:20], atol=1e-4)


def test_age_increasing_expert_is_selected_and_matched_by_profile(result, table):
    findings = explain(result.clock, table, by="routing", top=4)
    routing = findings.tables["routing"].pivot(index="age", columns="expert", values="weight")
    assert routing.sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    profile = routing[findings.metrics["expert"]]
    assert profile.iloc[-1] > profile.iloc[0] + 0.2
    reversed_routing = routing.set_axis(routing.columns[::-1], axis=1)
    assert match_expert(reversed_routing, profile) == 11 - findings.metrics["expert"]
    assert findings.tables["features"]["routing_rms"].is_monotonic_decreasing
    assert len(findings.tables["groups"].groupby(["measure", "people"])) == 4


def test_report_starts_with_features_and_has_no_network_without_confirmed_pairs(result, table):
    findings = explain(result.clock, table, top=4)
    assert not findings.tables["pairs"]["confirmed"].any() and "hubs" in findings.tables
    panels = findings.build_page(findings).panels
    names = ["features-age", "trends", "curves", "pairs", "routing", "features-routing"]
    assert [panel.name for panel in panels if panel.svg] == names
    assert "Hubs" not in [panel.title for panel in panels]
    captions = " ".join(panel.caption for panel in panels)
    assert "by construction" in captions and "paper" not in captions
    feature = findings.tables["features"]["feature"][0]
    trend = findings.tables["trends"].query("feature == @feature")
    expected = table.groupby(pd.qcut(table["age"].rank(method="first"), 8))[feature].mean()
    assert np.corrcoef(trend["mean"], expected)[0, 1] > 0.99


def test_bin_means_of_fewer_than_five_carriers_are_suppressed():
    subjects, bins = np.arange(40) // 2, [np.arange(20), np.arange(20, 40)]
    values = pd.DataFrame({"sparse": 7.0 * np.isin(subjects, [0, 1, 2, 3, 10, 11, 12, 13, 14])})
    means = compute_bin_means(values, SimpleNamespace(subject_index=subjects), bins)
    np.testing.assert_array_equal(means["sparse"], [np.nan, 3.5])


def test_linear_clock_has_no_synergy_and_needs_no_ages(table, tmp_path):
    clock = train(table, backbone="linear").clock
    findings = explain(clock, table.drop(columns="age"), out=tmp_path)
    assert not findings.tables["pairs"]["rms"].any() and "groups" not in findings.tables
    assert "This clock is additive" in (tmp_path / "report.html").read_text()
    with pytest.raises(TnflError, match="agemoe"):
        explain(clock, table, by="routing")


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [(600, {"young": 1}, "young"), (600, {"tops": 3}, "tops"), (9, {}, "15 subjects")],
)
def test_invalid_input_is_rejected(result, table, row_count, options, message):
    with pytest.raises(TnflError, match=message):
        explain(result.clock, table[:row_count], **options)


@pytest.mark.slow
def test_browser_renders_every_figure_and_executes_no_name(table, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed.")
    table = table.rename(columns={"protein_0000": "<script>document.title='ran'</script>"})
    gene_sets = tmp_path / "sets.gmt"
    gene_sets.write_text("<i>set\t\tPROTEIN_0002\tPROTEIN_0004\tPROTEIN_0005\n")
    explain(train(table).clock, table, gene_sets=gene_sets, top=12, out=tmp_path)
    image_count = "[...document.images].filter(image => image.naturalWidth).length"
    probe = f"<script>onload = () => document.title += ' ' + {image_count}</script>"
    (page := tmp_path / "probed.html").write_text((tmp_path / "report.html").read_text() + probe)
    command = [
        browser,
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/profile",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
        page.as_uri(),
    ]
    document = subprocess.run(command, capture_output=True, text=True).stdout
    figures = list(tmp_path.glob("figures/*.svg"))
    assert f"<title>TNFL report {len(figures)}</title>" in document and "<i>" not in document
    assert len(figures) == 7 and all(path.with_suffix(".csv").exists() for path in figures)
