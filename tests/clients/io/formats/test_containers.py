"""Arrow, R, statistical packages, AnnData, ZIP archives and workbooks."""

import zipfile

import anndata
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from scipy.sparse import csc_matrix

from tests.support.assay_files import (
    BETAS,
    TABLE,
    assert_values,
    format_notes,
    get_metadata,
    open_test_assay,
)
from tnfl_strategies.protocol.errors import TnflError

R_TABLE = TABLE.astype({"sample_id": object})
WRITERS = {
    "a.parquet": TABLE.to_parquet,
    "a.feather": TABLE.set_index("sample_id").to_feather,
    "a.dta": lambda path: TABLE.to_stata(path, write_index=False),
    "a.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "a.xpt": lambda path: pyreadstat.write_xport(TABLE, path),
    "a.rds": lambda path: rdata.write_rds(path, R_TABLE),
    "a.rda": lambda path: rdata.write_rda(
        path, {"table": R_TABLE, "note": "text"}, compression="xz"
    ),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "a.h5ad": lambda path: anndata.AnnData(
        BETAS, TABLE.set_index("sample_id")[["age"]].rename_axis(None)
    ).write_h5ad(path),
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_container_alone_and_in_archive(name, tmp_path):
    WRITERS[name](tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / name, f"export/{name}")
        archive.writestr("README.txt", "text")
        archive.writestr(f"__MACOSX/._{name}", "text")
    for path in (tmp_path / name, tmp_path / "a.zip"):
        assay = open_test_assay(path)
        assert_values(assay)
        assert [*map(float, get_metadata(assay, "age"))] == TABLE["age"].tolist()


@pytest.mark.parametrize("suffix", [".zip", ".rda", ".xlsx"])
def test_several_tables_need_sheet_option(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    tables = {"raw.csv": R_TABLE, "scaled.csv": R_TABLE.assign(**(2 * TABLE[BETAS.columns]))}
    if suffix == ".rda":
        rdata.write_rda(path, tables)
    elif suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, table in tables.items():
                archive.writestr(name, table.to_csv(index=False))
    else:
        with pd.ExcelWriter(path) as book:
            for name, table in tables.items():
                table.to_excel(book, sheet_name=name, index=False)
    for options in ({}, {"sheet": "absent"}):
        with pytest.raises(TnflError, match=r"--sheet") as error:
            open_test_assay(path, **options)
        assert "'raw.csv', 'scaled.csv'" in str(error.value)
    assert_values(open_test_assay(path, sheet="scaled.csv"), 2 * BETAS)


def test_r_file_without_table_is_rejected(tmp_path):
    rdata.write_rds(tmp_path / "a.rds", {"command": "stop()"})
    with pytest.raises(TnflError, match="no data frame"):
        open_test_assay(tmp_path / "a.rds")


def test_value_labels_and_declared_missing_values(tmp_path):
    table = pd.DataFrame({"sample_id": ["a", "b"], "sex": [2, 1], "score": [1, -9]})
    labels = {"sex": {1: "male", 2: "female"}, "score": {1: "low", -9: "declined"}}
    pyreadstat.write_sav(
        table, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"score": [-9]}
    )
    assay = open_test_assay(tmp_path / "a.sav")
    assert get_metadata(assay, "sex") == ["female", "male"]
    assert_values(assay, pd.DataFrame({"score": [1, np.nan]}, ["a", "b"]))


def test_anndata_layer_and_feature_column():
    data = anndata.AnnData(BETAS, layers={"doubled": csc_matrix(2 * BETAS)})
    data.var["symbol"] = list("vwxyz")
    assay = open_test_assay(data)
    assert_values(assay)
    assert assay.inferred == {"layer": "X"} and "'doubled'" in format_notes(assay)
    assay = open_test_assay(data, layer="doubled", feature_column="symbol")
    assert_values(assay, 2 * BETAS.set_axis(list("vwxyz"), axis=1))
    with pytest.raises(TnflError, match="--layer accepts 'X', 'doubled'"):
        open_test_assay(data, layer="counts")


def test_workbook_sheet_is_selected_by_its_measurements(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame("text", range(20), list("abcdefghij")).to_excel(book, sheet_name="Notes")
        pd.DataFrame(1, [f"S{i}" for i in range(20)], list("abcdefghij")).to_excel(
            book, sheet_name="Tags"
        )
        cells = BETAS.astype(object)
        cells.iloc[:3] = BETAS[:3].map(lambda value: str(value).replace(".", ","))
        cells.to_excel(book, sheet_name="Results")
    assay = open_test_assay(tmp_path / "a.xlsx")
    assert_values(assay)
    assert assay.inferred["sheet"] == "Results" and "'Notes', 'Tags'" in format_notes(assay)
