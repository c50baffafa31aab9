"""ADAT, GCT, Nightingale and UK Biobank layouts."""

import numpy as np
import pandas as pd
import pytest

from tests.support.assay_files import (
    BETAS,
    assert_values,
    collect_values,
    get_metadata,
    open_test_assay,
    write_text,
)
from tnfl_strategies.protocol.errors import TnflError

ADAT = """^HEADER
!Version,1.2
^COL_DATA
!Name,SeqId,Type
^ROW_DATA
!Name,SampleId,SampleType
^TABLE_BEGIN
,,SeqId,2953-2,10000-28
,,Type,Protein,Spuriomer
SampleId,SampleType
a,Sample,,476.5,20.5
b,Buffer,,30.5,21.5
""".replace(",", "\t")


def test_adat_values_and_controls(tmp_path):
    assay = open_test_assay(write_text(tmp_path, ADAT, "a.adat"))
    assert_values(
        assay, pd.DataFrame({"2953-2": [476.5, 30.5], "10000-28": [20.5, 21.5]}, ["a", "b"])
    )
    assert (assay.control_sample_indices, assay.control_features) == ([1], {"10000-28"})


def test_adat_with_dates_for_seq_ids_is_rejected(tmp_path):
    with pytest.raises(TnflError, match=r"'Feb-53'.*dates.*original"):
        open_test_assay(write_text(tmp_path, ADAT.replace("2953-2", "Feb-53"), "a.adat"))


def test_gct_versions(tmp_path):
    frame = BETAS.T.rename_axis("Name")
    frame.insert(0, "Description", range(5))
    header, body = frame.to_csv(sep="\t").split("\n", 1)
    assert_values(open_test_assay(write_text(tmp_path, f"#1.2\n5\t7\n{header}\n{body}", "a.gct")))
    ages = "\t".join(["age", "na", *"1234567"])
    assay = open_test_assay(
        write_text(tmp_path, f"#1.3\n5\t7\t1\t1\n{header}\n{ages}\n{body}", "a.gct")
    )
    assert_values(assay)
    assert get_metadata(assay, "age") == list("1234567")
    with pytest.raises(TnflError, match="dimensions"):
        open_test_assay(write_text(tmp_path, f"#1.2\n6\t7\n{header}\n{body}", "a.gct"))


@pytest.mark.parametrize(
    "descriptions",
    [
        [["", "", "g/l", "g/l"], ["", "success %", 1, 0.5]],
        [["", "Unit", "g/l", "g/l"], ["", "Group", "x", "y"], ["", "Subgroup", "x", "y"]],
    ],
)
def test_nightingale_description_rows_are_not_samples(descriptions, tmp_path):
    rows = [["Tags", "", "Total cholesterol", "Glycine"], ["", "Sample id", "Total-C", "Gly"]]
    rows += [*descriptions, ["", "a", 1.5, "NDEF"], ["low", "b", "TAG", 2.5], ["", "c", 3.5, 4.5]]
    pd.DataFrame(rows).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    expected = pd.DataFrame({"Total-C": [1.5, np.nan, 3.5], "Gly": [np.nan, 2.5, 4.5]}, list("abc"))
    assert_values(open_test_assay(tmp_path / "a.xlsx"), expected)


def test_uk_biobank_long_export(tmp_path, monkeypatch):
    monkeypatch.setattr("tnfl_clients.io.delimited.CHUNK_VALUE_COUNT", 1)
    monkeypatch.setattr("tnfl_clients.io.delimited.MIN_CHUNK_ROWS", 2)
    text = "eid,ins_index,protein_id,result\n11,0,7,0.5\n12,0,3,1.5\n11,0,3,2.5\n"
    expected = pd.DataFrame({"7": [0.5, np.nan], "3": [2.5, 1.5]}, ["11", "12"])
    assert_values(open_test_assay(write_text(tmp_path, text)), expected)
    assay = open_test_assay(write_text(tmp_path, text + "11,2,3,3.5\n"))
    assert collect_values(assay)["3"].to_dict() == {"11_0": 2.5, "12_0": 1.5, "11_2": 3.5}
    assert get_metadata(assay, "subject_id") == ["11", "12", "11"]
    with pytest.raises(TnflError, match="several results"):
        open_test_assay(write_text(tmp_path, text + "11,0,7,3.5\n"))
