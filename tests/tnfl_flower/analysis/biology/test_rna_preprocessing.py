"""Gene filters and count normalization, against edgeR and direct calculation."""

import numpy as np
import pandas as pd
from scipy import stats

from tests.support.helpers import fit_test_preprocessor
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import load_centers
from tnfl_clients.data.splits import concatenate_centers
from tnfl_flower import check, read, simulate


def test_gene_lengths_can_have_thousands_separators(tmp_path):
    table = simulate(2, 60, 4)
    (genes := tmp_path / "genes.csv").write_text(
        "gene;length\nprotein_0000;3.262\nprotein_0001;1 594\n"
        "protein_0002;450\nprotein_0003;2,143\n"
    )
    assert "'protein_0002'. Shorter than 500" in str(check(table, genes=genes))
    genes.write_text("gene;length\nprotein_0000;long\n")
    assert "'long'" in str(check(table, genes=genes))


def test_counts_per_million_match_edger(shared_data):
    directory = shared_data / "annotation" / "known_answer_edger"
    expected = pd.read_csv(directory / "gtex_cpm.csv", index_col=0).T
    actual = read(directory / "gtex_counts.csv").set_index("sample_id")
    expected.columns = expected.columns.str.replace(r"\.\d+$", "", regex=True)
    np.testing.assert_allclose(actual.loc[expected.index, expected.columns], expected, 1e-6)


def test_gene_filters_and_log_transform(tmp_path):
    rng, names = np.random.default_rng(0), [f"ENSG{i:011d}" for i in range(6)]
    counts = pd.DataFrame(rng.poisson(500, (30, 6)), columns=names)
    # Ten reads in a fifth of the samples pass. Nine reads, or fewer samples, do not.
    counts[names[:3]] = 0
    for name, read_count, sample_count in zip(names, (10, 9, 99), (6, 30, 5), strict=False):
        counts.loc[: sample_count - 1, name] = read_count
    annotation = pd.DataFrame({"gene": names, "length": [900, 900, 900, 499, 500, 900]})
    genes = tmp_path / "genes.csv"
    annotation.assign(human_ortholog=[*"abcde", ""]).to_csv(genes, index=False)
    table = counts.assign(age=rng.uniform(1, 30, 30), center="a", split="train")
    for orthologs, selected in ((False, [0, 4, 5]), (True, [0, 4])):
        centers = load_centers(table, DataConfig(genes=genes, orthologs=orthologs), 0)
        preprocessor = fit_test_preprocessor(centers, preset="paper-ukb")
        assert preprocessor.schema.features == [names[i] for i in selected]
    log_cpm = np.log2(1e6 * counts.div(counts.sum(axis=1), axis=0) + 1).iloc[:, selected]
    dataset = concatenate_centers(centers)
    expected = stats.zscore(log_cpm.to_numpy()[dataset.metadata["sample_id"].astype(int)])
    np.testing.assert_allclose(preprocessor.transform(dataset), expected, atol=1e-3)
