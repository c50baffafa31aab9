"""Parsing of ages, units and sexes."""

import numpy as np
import pandas as pd
import pytest

from tnfl_flower import TnflError, read, train


def read_ages(cells, header="age", **options):
    return read(pd.DataFrame({header: cells, "x": 0.5}), **options)["age"].tolist()


@pytest.mark.parametrize(
    ("cells", "header", "options", "expected"),
    [
        (["54y", "18 mo", "54,5 Years", "730.5 d"], "age", {}, [54, 1.5, 54.5, 2]),
        (["54,5", "60"], "Age (yr)", {}, [54.5, 60]),
        (["54y", "60"], "age", {}, [54, 60]),
        ([18, 24], "age_months", {}, [1.5, 2]),
        (["2 years", "6"], "age in months", {"unit": "months"}, [24, 6]),
    ],
)
def test_ages_with_units(cells, header, options, expected):
    assert read_ages(cells, header, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    "cell", ["90+", "60-69", "-9", "-1", "999", "18 mo", ">89", "1,250", "inf"]
)
def test_an_ambiguous_age_is_rejected(cell):
    with pytest.raises(TnflError, match="Column 'age'") as exception_info:
        read_ages([cell, "40"])
    assert cell in str(exception_info.value) and cell not in exception_info.value.public_message


def test_a_header_says_what_a_sex_code_means():
    assert read(pd.DataFrame({"Female": [1, 0], "x": 0.5}))["sex"].tolist() == ["female", "male"]


def test_a_column_of_units_is_applied():
    table = pd.DataFrame({"age": [18, 18], "age_unit": ["months", "years"], "x": 0.5})
    assert read(table)["age"].tolist() == [1.5, 18]


def test_a_top_coded_age_or_a_unknown_tissue_stops_no_other_prediction(table):
    table["tissue"] = np.resize(["blood", "saliva"], len(table))
    clock, table = train(table).clock, table.astype({"age": object})
    table.loc[0, "age"], table.loc[1, "tissue"] = "90+", "hair"
    actual = clock.predict_table(table)[["predicted_age", "age_gap"]].isna()
    assert actual[:2].to_numpy().tolist() == [[False, True], [True, True]]
    assert not actual[2:].any(axis=None)


def test_gestational_ages_can_be_negative():
    assert read_ages([-20, -9, 4], unit="weeks") == [-20, -9, 4]
    assert read_ages(["-26 weeks", "1 year"]) == pytest.approx([-182 / 365.25, 1])
    with pytest.raises(TnflError, match="cannot be weeks"):
        read_ages([-9, -9, 4], unit="weeks")
