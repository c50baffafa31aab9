"""Parsing of ages, with or without a unit of time."""

import re

import numpy as np
import pandas as pd

from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.table import normalize_header, parse_numbers
from tnfl_strategies.protocol.errors import TnflError, format_names

DAYS_PER_UNIT = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}
UNIT_SPELLINGS = {
    **dict.fromkeys(["y", "yr", "yrs", "year", "years", "yo"], "years"),
    **dict.fromkeys(["m", "mo", "mos", "mon", "mth", "mths", "month", "months"], "months"),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], "weeks"),
    **dict.fromkeys(["d", "day", "days"], "days"),
}
_UNIT = "|".join(sorted(UNIT_SPELLINGS, key=len, reverse=True))
_NUMBER = r"-?\d+(?:[.,]\d+)?"
AGE_HEADER = re.compile(rf"(?:chronological)?age(?:[(\[]?(?:in)?({_UNIT})[)\]]?)?")
_AGE_WITH_UNIT = re.compile(rf"({_NUMBER}) ?({_UNIT})\.?(?: old)?|postnatal ({_UNIT}) ({_NUMBER})")
AGE_RANGE_YEARS = (-1, 130)
"""A negative age is before birth."""
AGE_CODES = (-1, -7, -8, -9, -88, -99)


class AmbiguousAgeError(TnflError):
    """Ages that are read as missing. Prediction can continue without them."""


def parse_ages(
    cells: pd.Series,
    header: str,
    file_name: str,
    unit: str,
    decimal_comma: bool,
    report: ValidationReport,
) -> pd.Series:
    """Return the ages in `unit`. A plain number is in the header's unit, or else in `unit`."""
    column, unit = f"Column {header!r} of {file_name}", UNIT_SPELLINGS.get(unit.casefold(), unit)
    ages, texts = parse_number_column(cells, decimal_comma)
    # In weeks or days a code is also a possible age before birth, unless it is the only one.
    is_code = ages.isin(AGE_CODES) & ages[ages < 0].isin(AGE_CODES).all()
    match = AGE_HEADER.fullmatch(normalize_header(header))
    header_unit = UNIT_SPELLINGS.get(match[1], "") if match else ""
    plain_unit, days_per_unit = header_unit or unit, DAYS_PER_UNIT.get(unit, np.nan)
    plain_units = {plain_unit} if ages.notna().any() else set()
    if plain_unit != unit:
        ages *= DAYS_PER_UNIT[plain_unit] / days_per_unit
    parsed = {text: age for text in texts.unique() if (age := _parse_age_with_unit(text))}
    if len(unparsed := texts[~texts.isin(parsed)]):
        report.errors.append(
            AmbiguousAgeError(
                f"{column} must hold plain numbers, or numbers with a unit of time. "
                "Write one number for a range or a limit, or leave the cell empty.",
                f"It holds {format_names(unparsed.unique())}.",
            )
        )
    cell_units = {cell_unit for _, cell_unit in parsed.values()}
    if plain_units and cell_units - plain_units and not header_unit:
        report.add_error(
            f"{column} has ages in {format_names(sorted(cell_units))} beside ages without a unit. "
            "Add the unit to each age.",
            f"It holds {format_names(parsed)}.",
        )
    converted = {
        text: number * DAYS_PER_UNIT[cell_unit] / days_per_unit
        for text, (number, cell_unit) in parsed.items()
    }
    ages = ages.fillna(texts.map(converted))
    if other_units := " and ".join(sorted((plain_units | cell_units) - {unit})):
        if unit in DAYS_PER_UNIT:
            report.add_warning(f"{column} is converted from {other_units} to {unit}.")
        else:
            report.add_error(f"{column} is in {other_units}, but --unit is {unit!r}.")
    low, high = (limit * DAYS_PER_UNIT["years"] / days_per_unit for limit in AGE_RANGE_YEARS)
    if len(invalid := cells[is_code | (ages <= low) | (ages > high)]):
        report.add_error(
            f"{column} holds ages that cannot be {unit}. "
            "Leave unknown ages empty, or name their unit, as in the header 'age_months'.",
            f"It holds {format_names(invalid.unique())}.",
        )
    return ages.astype(float)


def parse_number_column(cells: pd.Series, decimal_comma: bool) -> tuple[pd.Series, pd.Series]:
    """Return the finite numbers, and the other cells. '54,5' is a decimal in any file."""
    if decimal_comma and not cells.str.contains(".", regex=False).any():
        cells = cells.str.replace(",", ".")
    numbers, texts = parse_numbers(cells.str.replace(r"^(-?\d+),(\d\d?)$", r"\1.\2", regex=True))
    return numbers.mask(np.isinf(numbers)), pd.concat([texts, cells[np.isinf(numbers)]])


def _parse_age_with_unit(text: str) -> tuple[float, str] | None:
    if not (match := _AGE_WITH_UNIT.fullmatch(text.casefold())):
        return None
    return float((match[1] or match[4]).replace(",", ".")), UNIT_SPELLINGS[match[2] or match[3]]
