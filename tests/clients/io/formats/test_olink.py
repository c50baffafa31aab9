"""Olink's long and wide exports."""

import numpy as np
import pandas as pd
import pytest

from tests.support.assay_files import (
    assert_values,
    collect_values,
    format_notes,
    get_metadata,
    open_test_assay,
)


def build_long_export(sample_ids, **columns):
    assays = [
        ("IL6", "OID1", 1),
        ("CTRL", "OID2", 5),
        ("IL6", "OID3", 2),
        ("Inc Ctrl 1", "OID4", 9),
    ]
    rows = [
        {"SampleID": sample, "Assay": name, "OlinkID": olink_id, "NPX": npx + index}
        for index, sample in enumerate(sample_ids)
        for name, olink_id, npx in assays
    ]
    return pd.DataFrame(rows).assign(
        **{key: np.repeat(x, len(assays)) for key, x in columns.items()}
    )


def test_assay_in_several_panels_is_averaged_unless_clock_names_each():
    export = build_long_export(["a", "b", "a"], age=[30, 40, 30])
    assay = open_test_assay(export)
    expected = {"IL6": [1.5, 2.5, 3.5], "CTRL": [5, 6, 7], "Inc Ctrl 1": [9, 10, 11]}
    assert_values(assay, pd.DataFrame(expected, ["a", "b", "a"]))
    assert assay.control_features == {"Inc Ctrl 1"} and "'IL6'" in format_notes(assay)
    assert get_metadata(assay, "age") == ["30", "40", "30"]
    values = collect_values(open_test_assay(export, known=["IL6_OID1", "IL6_OID3"]))
    assert values.loc["b", ["IL6_OID1", "IL6_OID3"]].tolist() == [2, 3]


def test_sample_type_takes_precedence_over_names():
    ids = ["Blanka", "CTRL_12", "Empty well_01", "NEG_CTRL_1", "x"]
    assay = open_test_assay(build_long_export(ids))
    assert (assay.control_sample_indices, assay.suspected_control_indices) == ([2, 3], [1])
    assay = open_test_assay(build_long_export(ids, SampleType=["SAMPLE"] * 4 + ["PLATE_CONTROL"]))
    assert (assay.control_sample_indices, assay.suspected_control_indices) == ([4], [])


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_wide_export_without_footers_and_qc_columns(name, tmp_path):
    rows = [["Project"], ["Assay", "IL6", "TNF", "QC Warning"], ["Uniprot ID", "P1", "P2"]]
    rows += [
        ["OlinkID", "OID1", "OID2"],
        [],
        ["007", 1.5, "< LOD", "Pass"],
        ["LOD_12", 2.5, 3.5, "Pass"],
        [],
    ]
    rows += [[footer, 0.5, 0.5] for footer in ("LOD", "Plate_LOD", "Max LOD", "Missing Data freq.")]
    rows.append(["Normalization", "Intensity", "Intensity"])
    frame = pd.DataFrame([row + [None] * (4 - len(row)) for row in rows])
    if name == "a.csv":
        frame.to_csv(tmp_path / name, sep=";", header=False, index=False)
    else:
        frame.to_excel(tmp_path / name, header=False, index=False)
    assay = open_test_assay(tmp_path / name)
    assert_values(assay, pd.DataFrame({"IL6": [1.5, 2.5], "TNF": [np.nan, 3.5]}, ["007", "LOD_12"]))
    assert list(assay.unused_columns) == ["QC Warning"]
