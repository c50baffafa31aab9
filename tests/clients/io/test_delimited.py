"""Separators, headers, footers and ragged rows of text files."""

import numpy as np
import pandas as pd
import pytest

from tests.support.assay_files import (
    BETAS,
    TABLE,
    assert_values,
    open_test_assay,
    write_text,
)
from tnfl_strategies.protocol.errors import TnflError

LAYOUTS = {
    "comma": TABLE.to_csv(index=False),
    "european": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "spaces": TABLE.to_csv(index=False, sep=" "),
    "carriage returns": TABLE.to_csv(index=False, sep="|", lineterminator="\r"),
    "trailing separators": TABLE.to_csv(index=False).replace("\n", ",\n").replace("age,", "age"),
    "title": "Export, May\n\n# comment, a, b, c, d, e, f\n" + TABLE.to_csv(index=False),
    "row names of R": BETAS.T.to_csv(sep="\t", index_label=False),
    "transposed": TABLE.set_index("sample_id").T.to_csv(sep=";", decimal=","),
    "totals": pd.concat([BETAS.T, BETAS.T.agg(["sum"]).rename({"sum": "Total"})]).to_csv(),
    "means": pd.concat([BETAS, BETAS.agg(["mean", "median"])]).to_csv(),
    "code fence": f"```csv\n{BETAS.to_csv()}```\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_inferred_and_reproducible_by_options(layout, tmp_path):
    path = write_text(tmp_path, LAYOUTS[layout])
    assay = open_test_assay(path)
    assert_values(assay)
    assert {"encoding", "separator", "decimal", "header_row", "orientation"} <= set(assay.inferred)
    explicit = open_test_assay(path, **assay.inferred)
    assert_values(explicit)
    assert not explicit.inferred


def test_feature_named_total_is_kept(tmp_path):
    values = BETAS.rename(columns={BETAS.columns[-1]: "Total"})
    assert_values(open_test_assay(write_text(tmp_path, values.T.to_csv())), values)


def test_options_override_inference(tmp_path):
    path = write_text(tmp_path, "long a:long b:long c\nname:u:v\nx:1.015:2.500\ny:3.000:4.125\n")
    assay = open_test_assay(
        path, separator=":", decimal="comma", header_row=2, orientation="columns"
    )
    assert_values(assay, pd.DataFrame({"x": [1015, 2500], "y": [3000, 4125]}, ["u", "v"]))
    with pytest.raises(TnflError, match="beyond the end"):
        open_test_assay(path, header_row=9)


def test_r_table_with_blank_last_cell(tmp_path):
    values = BETAS.copy()
    values.iloc[-1, 1] = np.nan
    assert_values(open_test_assay(write_text(tmp_path, values.T.to_csv(index_label=False))), values)
    values.iloc[-1] = np.nan
    with pytest.raises(TnflError, match="fits in two ways"):
        open_test_assay(write_text(tmp_path, values.T.to_csv(index_label=False)))


@pytest.mark.parametrize(("header", "name"), [("", "S0.txt"), ("S0\n", "other.txt")])
def test_single_sample_keeps_first_feature(header, name, tmp_path):
    text = header + BETAS[:1].T.to_csv(sep="\t", header=False)
    assert_values(open_test_assay(write_text(tmp_path, text, name)), BETAS[:1])


def test_numeric_first_row_needs_evidence_or_option(tmp_path):
    path = write_text(tmp_path, "A1BG,94\nA2M,12\n", "S0.csv")
    expected = pd.DataFrame({"A1BG": [94], "A2M": [12]}, ["S0"])
    with pytest.raises(TnflError, match="--header-row 0"):
        open_test_assay(path)
    assert_values(open_test_assay(path, header_row=0), expected)
    assert_values(open_test_assay(path, known=["A1BG", "A2M"]), expected)
    path = write_text(tmp_path, "Tube,35,100,50\na,1.5,2.5,3.5\n")
    assert open_test_assay(path).features == ["35", "100", "50"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('id,note,x,y\na,"two\nlines",1.5,\nb,,2.5\n', "Line 4 has fewer fields"),
        ('id,x,y,z\na,0.5,2,3\nb,"1,015",2\n', "Line 3 has fewer fields"),
        ("id,x,y\na,1,2\nb,1,015,2\n", "Line 3 has more fields"),
        ("id,x,x\na,1,2\n", "several columns have one name"),
        ("\n\n", "is empty"),
    ],
)
def test_malformed_table_is_rejected(text, expected_message, tmp_path):
    with pytest.raises(TnflError, match=expected_message):
        open_test_assay(write_text(tmp_path, text))


@pytest.mark.parametrize("layout", ["european", "row names of R"])
def test_chunked_reading(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("tnfl_clients.io.delimited.CHUNK_VALUE_COUNT", 1)
    monkeypatch.setattr("tnfl_clients.io.delimited.MIN_CHUNK_ROWS", 2)
    assert_values(open_test_assay(write_text(tmp_path, LAYOUTS[layout])))
