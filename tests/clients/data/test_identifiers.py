"""Feature names and sample ids."""

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import load_test_centers
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import ExpectedFeatures, SourceFiles, load_dataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_flower import read


def test_replicate_probes_are_averaged_with_or_without_suffixes(tmp_path):
    for first, second in (("_TC11", "_BC21"), ("", "")):
        names = [f"cg00000001{first}", "cg00000002", f"cg00000001{second}"]
        probes = pd.DataFrame({"a": [0.2, 0.9, 0.4], "b": [np.nan, 0.8, 0.5]}, names)
        for layout in (probes, probes.T):
            layout.to_csv(tmp_path / "betas.csv")
            actual = read(tmp_path / "betas.csv")[["cg00000001", "cg00000002"]]
            np.testing.assert_allclose(actual, [[0.3, 0.9], [0.5, 0.8]], 1e-6)


def test_gene_names_are_restored_unless_two_genes_fit(caplog):
    names = ["2-Sep", "1-Mar", "2024-03-05 00:00:00", "SEPT9", "ENSG00000141510.17", "seq.10000.28"]
    actual = read(pd.DataFrame({"gene": names, "a": np.arange(6) + 0.5})).iloc[0, 1:].to_dict()
    assert actual == {
        "SEPTIN2": 0.5, "MARCHF5": 2.5, "SEPTIN9": 3.5, "ENSG00000141510": 4.5, "10000-28": 5.5
    }  # fmt: skip
    assert "'1-Mar'" in caplog.text


def test_centers_may_differ_in_letter_case(table, tmp_path):
    for name, rows in table.groupby("center"):
        rows.rename(columns=str.upper if name == "site-2" else str).to_csv(tmp_path / f"{name}.csv")
    assert all(c.dataset.features == list(table.columns[4:]) for c in load_test_centers(tmp_path))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("hla_dra", "HLA-DRA"),
        ("olink_instance_0.hla_dra", "HLA-DRA"),
        ("ENSG00000141510.5_TP53", "ENSG00000141510"),
        ("TP53|ENSG00000141510", "ENSG00000141510"),
        ("ENSG00000141510|TP53", "TP53"),
        ("30750-0.0", "p30750_i0"),
    ],
)
def test_features_match_the_names_of_a_clock(header, expected):
    table = pd.DataFrame({"sample_id": ["a"], header: [1.5], "other": [2.5]})
    features = ExpectedFeatures([expected], "as given", 1)
    files = SourceFiles(None, table, None)
    _, dataset = load_dataset(files, DataConfig(), ValidationReport(), expected=features)
    assert dataset.features == [expected] and dataset.array.tolist() == [[1.5]]


@pytest.mark.parametrize(
    ("template", "sheet"),
    [
        (
            "200100000010_R0{}C01",
            {"Sentrix_ID": "200100000010", "Sentrix_Position": ["R02C01", "R01C01"]},
        ),
        ("X200100000010_R0{}C01", {"Basename": [f"/idat/200100000010_R0{i}C01" for i in (2, 1)]}),
        ("/star/S{}_Aligned.sortedByCoord.out.bam", {"sample": ["S2", "S1"]}),
        ("S{}.sorted.bam", {"Library": ["S2", "S1"]}),
    ],
)
def test_a_sample_sheet_joins_array_and_file_names(template, sheet):
    ids = [template.format(number) for number in (1, 2)]
    table = pd.DataFrame({"sample_id": ids, "x": 0.5})
    actual = read(table, samples=pd.DataFrame(sheet | {"age": [20, 10]}))
    assert actual["age"].tolist() == [10, 20] and actual["sample_id"].tolist() == ids


@pytest.mark.parametrize("header", ["Participant ID", "Specimen", "mouse_id", "participant.eid"])
def test_the_only_id_column_is_the_sample_id(header):
    ids = ["a", "b"] if header == "Specimen" else [50001, 50002]
    table = pd.DataFrame({header: ids, "x": 0.5})
    assert read(table)["sample_id"].tolist() == [*map(str, ids)]
    actual = read(table, samples=pd.DataFrame({"Tube": ids[::-1], "age": [20, 10]}))
    assert actual["age"].tolist() == [10, 20] and header not in actual


def test_repeats_of_the_only_id_are_samples_of_one_subject(table):
    table = table.drop(columns="sample_id").assign(patient=table.index // 2 + 100)
    metadata = load_test_centers(table)[0].dataset.metadata
    assert metadata["sample_id"].is_unique and not metadata["subject_id"].is_unique
    assert metadata["sample_id"].str[:3].equals(metadata["subject_id"])


def test_a_sheet_distinguishes_subjects_from_controls_with_similar_names():
    table = pd.DataFrame({"SampleID": ["S1", "CTRL_1", "CTRL_2"], "Assay": "IL6", "NPX": 1.5})
    sheet = pd.DataFrame({"sample_id": ["S1", "CTRL_1"], "age": [30, 40]})
    assert read(table, samples=sheet)["sample_id"].tolist() == ["S1", "CTRL_1"]
    assert len(read(table)) == 1 and len(read(table, keep=["sample_id"])) == 3


def test_biobank_fields_are_labels_or_unused(table):
    names = {"sample_id": "participant.eid", "age": "p21003_i0", "center": "p54_i0", "sex": "p31"}
    centers = load_test_centers(table.rename(columns=names).assign(p34=2008 - table["age"]))
    assert len(centers) == 3 and centers[0].dataset.features == list(table.columns[4:])
