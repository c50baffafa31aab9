"""Listing of sources, and seeded property tests of all readers."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.assay_files import (
    BETAS,
    TABLE,
    assert_values,
    collect_values,
    open_test_assay,
    write_text,
)
from tnfl_clients.io.registry import list_data_files, open_table
from tnfl_strategies.protocol.errors import TnflError

TOKENS = [
    *("id", "age", "gene", "cg00000001", "SampleID", "NPX", "Assay", "OlinkID", "Unit", "Total"),
    *("eid", "protein_id", "result", "a.AVG_Beta", "Detection Pval", "N_unmapped", "__no_feature"),
    *("#1.2", "[Header]", "!Sample_geo_accession", "!series_matrix_table_begin", "^TABLE_BEGIN"),
    *(
        "",
        "",
        "1",
        "2",
        "0.5",
        "1,015",
        "1e999",
        "9" * 30,
        "<LOD",
        "5%",
        "TRUE",
        "NA",
        '"',
        "é",
        " ",
    ),
]
TEMPLATES = [
    "id,age,x\na,30,1.5\nb,40,2.5",
    "gene,a.AVG_Beta,Detection Pval\ncg00000001,0.5,0\nage,30,0",
    "SampleID,Assay,OlinkID,NPX\na,IL6,OID1,1.5\nb,IL6,OID1,2",
    "Assay,IL6,Sample Type\nOlinkID,OID1,\na,1.5,SAMPLE\nLOD,1,",
    "eid,ins_index,protein_id,result\n1,0,7,1.5\n2,0,7,2",
    "Sample id,x\nUnit,g\na,1.5",
    "#1.3\n1,1,1,1\nid,gene,a\nage,na,30\nx,y,1.5",
    "N_unmapped,1,1,1\nx,2,3,4",
    "x,1\n__no_feature,2",
    "!Sample_geo_accession,a\n!Sample_characteristics_ch1,age: 3\n!series_matrix_table_begin\n"
    "ID_REF,a\nx,1.5\n!series_matrix_table_end",
]


def read_completely(path):
    with contextlib.suppress(TnflError):
        table = open_table(path)
        table.read_text(table.columns)
    with contextlib.suppress(TnflError):
        assay = open_test_assay(path)
        if assay.features and assay.sample_metadata.columns:
            assert (collect_values(assay) != -1e9).all(axis=None)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@settings(max_examples=120)
@given(
    template=st.sampled_from(TEMPLATES),
    edits=st.lists(
        st.tuples(*[st.integers(0, 5)] * 4, st.lists(st.sampled_from(TOKENS), max_size=2)),
        max_size=4,
    ),
    separator=st.sampled_from("\t\t,; "),
)
def test_edited_text_gives_table_or_tnfl_error(template, edits, separator, directory):
    rows = [line.split(",") for line in template.splitlines()]
    for row_index, start, length, action, cells in edits:
        row = rows[row_index % len(rows)]
        if action == 5:
            rows = rows[: row_index + 1]
        elif action == 4:
            rows.insert(start, list(row))
        else:
            row[start % 4 : start % 4 + length % 3] = cells
    read_completely(write_text(directory, "\n".join(map(separator.join, rows)), "a.txt"))


@pytest.mark.parametrize(
    "suffix", [".csv", ".csv.gz", ".zip", ".xlsx", ".parquet", ".feather", ".dta", ".rds", ".adat"]
)
@settings(max_examples=15)
@given(
    start=st.floats(0, 1),
    length=st.sampled_from([0, 1, 4, 10**6]),
    replacement=st.binary(max_size=4),
)
def test_corrupt_file_gives_table_or_tnfl_error(suffix, start, length, replacement, directory):
    source = directory / f"source{suffix}"
    if not source.exists():
        writers = {
            ".xlsx": TABLE.to_excel,
            ".parquet": TABLE.to_parquet,
            ".feather": TABLE.to_feather,
            ".dta": TABLE.to_stata,
        }
        writers[".rds"] = lambda path: rdata.write_rds(
            path, BETAS[:2].reset_index(drop=True), compression=None
        )
        writers[".zip"] = lambda path: TABLE.to_csv(
            path, compression={"method": "zip", "archive_name": "a.csv"}
        )
        writers.get(suffix, TABLE.to_csv)(source)
    content = bytearray(source.read_bytes())
    offset = int(start * len(content))
    content[offset : offset + length] = replacement
    (directory / f"a{suffix}").write_bytes(content)
    read_completely(directory / f"a{suffix}")


@given(
    values=st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=8),
    decimal_places=st.integers(0, 4),
    style=st.sampled_from([(",", ",."), ("\t", ",."), (";", ".,"), (";", " ,")]),
)
def test_formatted_numbers_are_exact_with_decimal_option(values, decimal_places, style, directory):
    separator, marks = style
    expected = (
        pd.DataFrame({"x": values}, [f"S{i}" for i in range(len(values))]) / 10**decimal_places
    )
    cells = expected.map(lambda x: f"{x:,.{decimal_places}f}".translate(str.maketrans(",.", marks)))
    path = write_text(directory, cells.rename_axis("id").to_csv(sep=separator))
    assert_values(open_test_assay(path, decimal=marks[1]), expected)


def test_directory_lists_each_center_or_rejects(tmp_path):
    for name in ("Oslo.csv.gz", "St. Gallen.sav", "~$Oslo.xlsx", "notes.pdf"):
        (tmp_path / name).touch()
    assert list(list_data_files(tmp_path)) == ["Oslo", "St. Gallen"]
    (tmp_path / "Rome.pkl").touch()
    with pytest.raises(TnflError, match=r"Rome\.pkl.*Convert it"):
        list_data_files(tmp_path)
    (tmp_path / "Oslo.tsv").touch()
    with pytest.raises(TnflError, match="several files for center 'Oslo'"):
        list_data_files(tmp_path)


def test_unsupported_source_is_rejected():
    with pytest.raises(TnflError, match="got ndarray"):
        open_test_assay(np.ones((2, 2)))
