"""Values that fewer than the minimum number of subjects carry must not affect any output."""

import numpy as np
import pytest

from tests.support.helpers import add_split_column, have_equal_weights, load_test_centers
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.rare_values import suppress_rare_values
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower import simulate, train


def simulate_carriers(carrier_values):
    """Return a table whose feature `rare` is 0 at site-1, except in the first training rows."""
    table = add_split_column(simulate(2, 160, 6))
    rare = np.where(table["center"] == "site-1", 0, np.linspace(1, 2, len(table)) % 0.13)
    rare[: len(carrier_values)] = carrier_values
    return table.assign(rare=rare.astype(np.float32))


def serialize_first_statistics(table, min_cell_size=5):
    rows, policy = load_test_centers(table)[0].get_split("train"), DisclosurePolicy(min_cell_size)
    return FeatureStatistics().accumulate(rows, rows.features, True, policy).to_bytes()


@pytest.mark.parametrize("values", [[3.2], [0, 0, 7.5], [1, -2, 3, 4]])
def test_rare_carriers_change_no_byte_of_the_statistics(values):
    expected = serialize_first_statistics(simulate_carriers([]))
    assert serialize_first_statistics(simulate_carriers(values)) == expected


def test_carriers_count_from_the_minimum_cell_size():
    tables = simulate_carriers([]), simulate_carriers([1, 2, 3, 4, 5])
    assert len({serialize_first_statistics(table) for table in tables}) == 2
    assert len({serialize_first_statistics(table, 6) for table in tables}) == 1


def test_single_carrier_does_not_change_a_clock_that_uses_the_feature():
    results = [train(simulate_carriers(values), max_auc=1) for values in ([], [3.2])]
    assert "rare" in results[0].clock.model.preprocessor.schema.features
    assert have_equal_weights(*results)


def test_feature_with_a_single_carrier_is_not_released():
    table = simulate_carriers([3.2])
    table.loc[table["center"] != "site-1", "rare"] = 0
    assert "rare" not in train(table, max_auc=1).clock.model.preprocessor.schema.features


def test_carriers_are_counted_by_subject_and_missing_values_stay_missing():
    x = np.array([[9.0] * 6 + [np.nan] + [2.0] * 6])
    suppressed = suppress_rare_values(x, np.r_[[0] * 6, 1:8], DisclosurePolicy())
    np.testing.assert_array_equal(suppressed, [[2.0] * 6 + [np.nan] + [2.0] * 6])


def test_mode_is_found_behind_missing_values():
    x = np.array([[np.nan] * 19 + [7.0] + [0.0] * 40])
    assert np.nanmax(suppress_rare_values(x, np.arange(60), DisclosurePolicy())) == 0
