"""Orientation and unused columns of tables without a vendor layout."""

import pandas as pd
import pytest

from tests.support.assay_files import (
    BETAS,
    TABLE,
    assert_values,
    collect_values,
    open_test_assay,
)
from tnfl_strategies.protocol.errors import TnflError

GENES = BETAS.set_axis(list("vwxyz"), axis=1)


@pytest.mark.parametrize(
    "evidence", [{"samples": set(GENES.index)}, {"known": list(GENES)}, {"orientation": "columns"}]
)
def test_samples_in_columns_need_evidence(evidence):
    assert_values(open_test_assay(GENES.T), GENES.T)
    assert_values(open_test_assay(GENES.T, **evidence), GENES)


def test_annotation_columns_are_not_samples():
    frame = BETAS.T.assign(gene=list("vwxyz"), id=range(5), MAPINFO=range(5), logFC=0.5)
    assay = open_test_assay(frame)
    assert_values(assay)
    assert set(assay.unused_columns) == {"gene", "id", "MAPINFO", "logFC"}
    assert_values(open_test_assay(frame, feature_column="Gene"), GENES)
    with pytest.raises(TnflError, match="--feature-column"):
        open_test_assay(frame, feature_column="symbol")


def test_sample_is_not_taken_for_feature_names():
    counts = pd.DataFrame({"a": [1, 2], "b": [3, 4], "c": [5, 6]})
    with pytest.raises(TnflError, match="no column of feature names"):
        open_test_assay(counts, samples={"a", "b", "c"})


def test_each_unused_column_has_its_reason():
    assay = open_test_assay(TABLE.assign(note="ok", code="0123", IL10="<LOD"))
    assert_values(assay)
    reasons = assay.unused_columns
    assert reasons["note"].startswith("text") and "stored as text" in reasons["code"]
    assert reasons["IL10"].startswith("no value")


@pytest.mark.parametrize("cell", ["(1.5)", "1.5-", "1,5"])
def test_malformed_numbers_are_rejected_even_if_most_cells(cell):
    assay = open_test_assay(TABLE.assign(IL6=["2.5", *[cell] * 6]))
    with pytest.raises(TnflError, match="Column 'IL6'"):
        collect_values(assay)
