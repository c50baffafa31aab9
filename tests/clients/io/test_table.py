"""Parsing of numbers."""

import numpy as np
import pandas as pd
import pytest

from tests.support.assay_files import (
    assert_values,
    format_notes,
    open_test_assay,
    write_text,
)
from tnfl_clients.io.table import infer_decimal_mark, open_frame, parse_numbers
from tnfl_strategies.protocol.errors import TnflError


@pytest.mark.parametrize(
    ("text", "decimal_comma", "expected"),
    [
        ("1,015", False, 1015),
        ("1,015", True, 1.015),
        ("1.234.567,5", True, 1234567.5),
        ("12,34,567", False, 1234567),
        ("1'234.5", False, 1234.5),
        ("1\N{NO-BREAK SPACE}234,5", True, 1234.5),
        ("\N{MINUS SIGN}2e-1", False, -0.2),
        ("5,9 %", True, 5.9),
        ("TRUE", False, 1),
        ("False", False, 0),
    ],
)
def test_number_is_parsed(text, decimal_comma, expected):
    numbers, unparsed = parse_numbers(pd.Series([text, "NA"]), decimal_comma)
    assert numbers[0] == expected and np.isnan(numbers[1]) and unparsed.empty


@pytest.mark.parametrize("text", ["1,5", "0,015", "1234,567", "1,2345", "(3)", ">89", "%", "1 2"])
def test_other_text_is_not_parsed(text):
    assert parse_numbers(pd.Series([text]))[1].tolist() == [text]


def test_typed_number_is_independent_of_decimal_mark():
    frame = pd.DataFrame({"mixed": [1.015, "2,5"], "typed": [54.123, 2]})
    assert parse_numbers(frame["mixed"], True)[0].tolist() == [1.015, 2.5]
    text = open_frame("a", frame, True).read_text(["typed"])["typed"]
    assert parse_numbers(text, True)[0].tolist() == [54.123, 2]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["94", "1,015"], ",", "."),
        (["94", "1.015"], ";", ","),
        (["94", "1.015"], ",", "."),
        (["1,015", "0,25"], ",", ","),
        (["1,015", "2,250"], ";", ","),
        (["1.015", "2.250"], ";", "."),
        (["1.015", "1.234.567"], "\t", ","),
        (["94", "1,015"], ";", None),
        (["94", "1.015"], "\t", None),
        (["1,015", "2,250"], ",", None),
    ],
)
def test_decimal_mark_is_inferred_or_ambiguous(cells, separator, expected):
    rows = [[cell] for cell in cells]
    if expected:
        assert infer_decimal_mark("a", rows, separator) == expected
    else:
        with pytest.raises(TnflError, match="--decimal") as error:
            infer_decimal_mark("a", rows, separator)
        assert "015" not in error.value.public_message


def test_formatted_columns_are_converted_with_notes(tmp_path):
    text = 'id,IL10,platelets,HbA1c,smoker,note\na,<LOD,"316,833",5.9%,True,x\n'
    text += 'b,0.5,"1,200",6%,False,y\nc,> 50,900,,,z\n'
    assay = open_test_assay(write_text(tmp_path, text))
    columns = {"IL10": [np.nan, 0.5, np.nan], "platelets": [316833, 1200, 900]}
    columns |= {"HbA1c": [5.9, 6, np.nan], "smoker": [1, 0, np.nan]}
    assert_values(assay, pd.DataFrame(columns, list("abc")))
    assert list(assay.unused_columns) == ["note"]
    assert all(word in format_notes(assay) for word in ("<LOD", "percent", "thousands"))
