"""Tables with several columns for each sample."""

import pandas as pd
import pytest

from tests.support.assay_files import (
    BETAS,
    assert_values,
    get_metadata,
    open_test_assay,
    write_text,
)
from tnfl_strategies.protocol.errors import TnflError


def build_report(quantities, **annotations):
    """Return a table with one column for each sample and each header template in `quantities`."""
    columns = {
        template.format(sample): values.loc[sample].to_numpy()
        for sample in BETAS.index
        for template, values in quantities.items()
    }
    return pd.DataFrame(annotations | columns)


PROBES, OTHER = list(BETAS), BETAS * 1000 + 7
REPORTS = {
    "GenomeStudio": (
        "betas",
        {"{}.Signal_A": OTHER, "{}.Signal_B": OTHER, "{}.AVG_Beta": BETAS},
        {"Index": range(5), "TargetID": PROBES, "Color": 2},
    ),
    "MaxQuant": (
        "intensities",
        {"Intensity {}": OTHER, "LFQ intensity {}": BETAS},
        {"Protein IDs": PROBES, "Mol. weight": 2, "id": range(5)},
    ),
    "DIA-NN": (
        "intensities",
        {r"D:\raw\{}.raw": BETAS},
        {"Protein.Group": PROBES, "Genes": "x", "N.Sequences": 2},
    ),
    "Spectronaut": ("intensities", {"[1] {}.PG.Quantity": BETAS}, {"PG.ProteinGroups": PROBES}),
    "FragPipe": (
        "intensities",
        {"{} Intensity": OTHER, "{} MaxLFQ Intensity": BETAS},
        {"Protein ID": PROBES},
    ),
    "RSEM": ("counts", {"{}_TPM": OTHER, "{}_expected_count": BETAS}, {"gene_id": PROBES}),
    "TPM": ("tpm", {"FPKM.{}": OTHER, "TPM.{}": BETAS}, {"gene_id": PROBES, "length": 900}),
    "featureCounts": (
        "counts",
        {"bam/{}.bam": BETAS},
        {"Geneid": PROBES, "Chr": 1, "Start": 1, "End": 2, "Strand": "+", "Length": 2},
    ),
}


@pytest.mark.parametrize("vendor", REPORTS)
def test_known_pattern_accounts_for_every_column(vendor, tmp_path):
    value_type, quantities, annotations = REPORTS[vendor]
    report = build_report(quantities, **annotations)
    assay = open_test_assay(write_text(tmp_path, report.to_csv(sep="\t", index=False)))
    assert_values(assay)
    assert vendor in assay.layout and assay.value_type == value_type
    columns = [assay.feature_column, *assay.sample_columns, *assay.unused_columns]
    assert sorted(columns) == sorted(report.columns)


def test_genomestudio_preamble_above_single_sample(tmp_path):
    report = build_report({"{}.AVG_Beta": BETAS}, TargetID=PROBES).iloc[:, :2]
    text = "[Header]\nGSGX Version\t1.9\n[Sample Methylation Profile]\n"
    assert_values(
        open_test_assay(write_text(tmp_path, text + report.to_csv(sep="\t", index=False))),
        BETAS[:1],
    )


def test_option_selects_quantity():
    report = build_report(
        {"{}_TPM": OTHER, "{}_counts": BETAS, "Area ({})": 2 * BETAS}, gene=PROBES
    )
    assert_values(open_test_assay(report, sample_columns="Area (*)"), 2 * BETAS)
    assay = open_test_assay(report, sample_columns="*_TPM")
    assert_values(assay, OTHER)
    assert assay.value_type == "tpm"
    assert_values(open_test_assay(report, sample_columns="counts"))
    with pytest.raises(TnflError, match="matches --sample-columns"):
        open_test_assay(report, sample_columns="iBAQ *")


def test_generic_pattern_does_not_displace_plain_samples():
    values = BETAS.rename({"S3": "S3_count"})
    assert_values(open_test_assay(values.T), values)


def test_headers_in_sample_sheet_are_kept():
    report = build_report({"{}.AVG_Beta": BETAS}, TargetID=PROBES)
    assert get_metadata(open_test_assay(report, set(report)), "sample_id") == list(report)[1:]


def test_signals_become_betas():
    quantities = {
        "{} Unmethylated Signal": 900 - 1000 * BETAS.clip(upper=0.8),
        "{} Methylated Signal": 1000 * BETAS.clip(upper=0.8),
    }
    report = build_report(quantities, ID_REF=PROBES)
    assay = open_test_assay(report)
    assert_values(assay, BETAS.clip(upper=0.8))
    assert_values(open_test_assay(report, **assay.inferred), BETAS.clip(upper=0.8))
    with pytest.raises(TnflError, match="no unmethylated signal"):
        open_test_assay(report.drop(columns="S2 Unmethylated Signal"))


@pytest.mark.parametrize("header", ["{} Detection Pval", "Detection Pval", "{}.detP"])
@pytest.mark.parametrize("chunk_rows", [2, 32])
def test_failed_detection_becomes_missing(header, chunk_rows, tmp_path, monkeypatch):
    monkeypatch.setattr("tnfl_clients.io.delimited.CHUNK_VALUE_COUNT", 1)
    monkeypatch.setattr("tnfl_clients.io.delimited.MIN_CHUNK_ROWS", chunk_rows)
    p_values = BETAS * 0 + 0.05
    p_values.iloc[1, 3] = p_values.iloc[4, 0] = 0.2
    report = build_report({"{}": BETAS, "{} p": p_values}, ID_REF=PROBES)
    report = report.rename(columns={f"{x} p": header.format(x) for x in BETAS.index})
    path = write_text(tmp_path, report.to_csv(index=False))
    assay = open_test_assay(path)
    assert_values(assay, BETAS.mask(p_values > 0.1))
    assert "p-value" in assay.notes[0].public_message and "S4" not in assay.notes[0].public_message
    assert_values(open_test_assay(path, max_detection_p=0.3))


def test_unassignable_p_values_are_rejected():
    report = build_report({"{}": BETAS, "array {} Detection Pval": BETAS}, ID_REF=PROBES)
    with pytest.raises(TnflError, match="--max-detection-p 1"):
        open_test_assay(report)
    assert_values(open_test_assay(report, max_detection_p=1))


def test_zero_intensity_is_missing_and_decoys_are_controls():
    names = ["P1", "P2", "P3", "REV__P4", "CON__P5"]
    assay = open_test_assay(
        build_report({"LFQ intensity {}": BETAS.mask(BETAS < 0.3, 0)}, **{"Protein IDs": names})
    )
    assert_values(assay, BETAS.mask(BETAS < 0.3).set_axis(names, axis=1))
    assert assay.control_features == set(names[3:])
