"""GEO series matrices."""

import pytest

from tests.support.assay_files import (
    BETAS,
    assert_values,
    get_metadata,
    open_test_assay,
    write_text,
)
from tnfl_clients.io.registry import open_table
from tnfl_strategies.protocol.errors import TnflError


def write_series_matrix(directory, lines, values=BETAS[:2], end="!series_matrix_table_end\n"):
    header = '!Series_geo_accession\t"GSE1"\n!Sample_geo_accession\t"S1"\t"S0"\n'
    for channel, *cells in lines:
        header += (
            "\t".join([f"!Sample_characteristics_{channel}", *(f'"{x}"' for x in cells)]) + "\n"
        )
    table = values.T.rename_axis("ID_REF").to_csv(sep="\t")
    return write_text(directory, f"{header}!series_matrix_table_begin\n{table}{end}", "a.txt")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([("ch1", "age: 77", "sex: M"), ("ch1", "sex: F", "Age: 42")], ["42", "77"]),
        ([("ch1", "age=77", "age = 42")], ["42", "77"]),
        ([("ch1", "sex: F; age: 77", "age: 42, sex: M")], ["42", "77"]),
        ([("ch2", "age: 77", "age: 42")], ["42", "77"]),
        ([("ch1", "age: 30", "age: 30"), ("ch2", "age: 77", "age: 42")], ["42", "77"]),
        ([("ch1", "age (yrs): 77", "age (months): 42")], ["42 months", "77 yrs"]),
        ([("ch1", "age (yrs): 77", "age: 42")], ["42", "77 yrs"]),
    ],
)
def test_characteristics_are_joined_by_accession(lines, expected, tmp_path):
    assay = open_test_assay(write_series_matrix(tmp_path, lines))
    assert_values(assay, BETAS[:2])
    assert get_metadata(assay, "age") == expected
    assert get_metadata(assay, "center") == ["GSE1"] * 2


def test_empty_table_is_explained_and_serves_as_sample_sheet(tmp_path):
    path = write_series_matrix(tmp_path, [("ch1", "age: 77", "age: 42")], BETAS.iloc[:2, :0])
    assert "supplementary file" in open_test_assay(path).empty_reason
    assert open_table(path).read_text(["age"])["age"].tolist() == ["42", "77"]


def test_truncated_file_is_rejected(tmp_path):
    with pytest.raises(TnflError, match="truncated"):
        open_test_assay(write_series_matrix(tmp_path, [], end=""))
