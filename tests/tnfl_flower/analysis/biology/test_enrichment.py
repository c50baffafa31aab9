"""Over-representation analysis against clusterProfiler and Fisher's exact test."""

import csv

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tnfl_flower import enrich
from tnfl_flower.analysis.biology.files import read_gene_sets

GENES = [f"G{i}" for i in range(400)]


def test_p_values_match_clusterprofiler(shared_data):
    directory = shared_data / "annotation" / "known_answer_ora"
    genes, background = (
        pd.read_csv(directory / f"{name}.txt")["x"].str.upper() for name in ("genes", "background")
    )
    expected = pd.read_csv(directory / "expected.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    sets = read_gene_sets(directory / "term2gene.tsv")
    actual = enrich(genes, background, sets, "clusterprofiler").query("q < 0.05").set_index("term")
    assert set(actual.index) == set(expected["ID"])
    np.testing.assert_allclose(
        actual.loc[expected["ID"], ["p", "q"]], expected[["pvalue", "p.adjust"]], 1e-9
    )


def test_background_is_the_measured_genes_and_overlapping_terms_cluster():
    sets = {
        "a": [*GENES[:10], "UNMEASURED"],
        "a2": GENES[1:12],
        "b": GENES[12:20],
        "c": GENES[300:],
    }
    actual = enrich(GENES[:20], GENES, sets).set_index("term")
    expected = stats.fisher_exact([[10, 0], [10, 380]], alternative="greater").pvalue
    assert actual["p"]["a"] == pytest.approx(expected) and actual["size"]["a"] == 10
    # "c" has no hit, and still counts as a test.
    assert actual["q"]["b"] == pytest.approx(actual["p"]["b"] * 4 / 3)
    assert actual["cluster"].to_dict() == {"a2": "a2", "a": "a2", "b": "b"}


def test_probe_counts_alone_cause_no_enrichment():
    probes = [*GENES, *GENES[:50] * 19]
    rng, sets = np.random.default_rng(0), {"long": GENES[:25], "short": GENES[350:370]}
    queries = [rng.choice(probes, 40, replace=False) for _ in range(20)]
    uncorrected, corrected = (
        np.array([enrich(query, background, sets)["p"].min() for query in queries])
        for background in (GENES, probes)
    )
    assert np.median(uncorrected) < 0.001 and np.mean(corrected < 0.025) <= 0.1
    planted = enrich([*queries[0], *GENES[350:365]], probes, sets).set_index("term")
    assert planted["p"]["short"] < 1e-8
