"""Value types, scales and missing-value codes."""

import numpy as np
import pandas as pd
import pytest

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import ExpectedFeatures, SourceFiles, load_dataset
from tnfl_clients.data.validation import ValidationReport
from tnfl_flower import TnflError, read, train


@pytest.fixture
def betas(table):
    values = 1 / (1 + np.exp(-0.3 * table.iloc[:, 4:] - np.linspace(-3, 3, 24)))
    return table.iloc[:, :4].join(values.set_axis([f"cg{i:08}" for i in range(24)], axis=1))


def transform_features(table, transform, rows=slice(None)):
    table = table.copy()
    table.loc[rows, table.columns[4:]] = transform(table.loc[rows, table.columns[4:]])
    return table


def test_m_values_and_percentages_score_as_their_betas(betas):
    clock = train(betas).clock
    for transform in (lambda b: np.log2(b / (1 - b)), lambda b: 100 * b):
        transformed = transform_features(betas, transform)
        np.testing.assert_allclose(clock.predict(transformed), clock.predict(betas), atol=1e-3)
        assert clock.predict(transformed[:1]) == pytest.approx(clock.predict(betas[:1]), abs=1e-3)


def test_standardized_probes_are_not_taken_for_m_values(betas):
    scores = transform_features(betas, lambda b: (b - b.mean()) / b.std())
    np.testing.assert_allclose(read(scores).filter(like="cg"), scores.iloc[:, 4:], 1e-6)


def test_sequencing_depth_changes_no_age(table):
    counts = (200 * np.exp(0.3 * table.iloc[:, 4:])).round()
    table = table.iloc[:, :4].join(counts.set_axis([f"ENSG{i:011}" for i in range(24)], axis=1))
    clock = train(table).clock
    deeper = transform_features(table, lambda c: 7.3 * c)
    np.testing.assert_allclose(clock.predict(deeper), clock.predict(table), atol=1e-3)


@pytest.mark.parametrize("transform", [np.exp2, lambda v: v * np.log10(2)])
def test_another_logarithm_is_detected_in_training_and_in_prediction(table, transform):
    table = transform_features(table, lambda v: 10 + v / 2)
    transformed = transform_features(table, transform, table["center"] == "site-3")
    with pytest.raises(TnflError, match="another scale"):
        train(transformed)
    predicted = train(table).clock.predict(transformed)
    assert (np.isnan(predicted) == (table["center"] == "site-3")).all()


@pytest.mark.parametrize("factor", [0.693, 1.443])
def test_natural_and_binary_logarithms_are_distinguished_from_a_batch_effect(table, factor):
    """Either moves the values by only two or three deviations."""
    table, is_third_center = transform_features(table, lambda v: 6 + v), table["center"] == "site-3"
    transformed, clock = (
        transform_features(table, lambda v: v * factor, is_third_center),
        train(table).clock,
    )
    for operation in (train, lambda rows: clock.predict(rows[is_third_center])):
        with pytest.raises(TnflError, match="logarithms to another base"):
            operation(transformed)
        operation(
            transform_features(table, lambda v: v + np.float32([-2, 2] * 12), is_third_center)
        )


def test_one_column_in_another_unit_is_detected(table):
    table["glucose"] = np.random.default_rng(0).normal(5.5, 1, len(table))
    table.loc[table["center"] == "site-2", "glucose"] *= 18
    with pytest.raises(TnflError, match="'glucose' in another unit"):
        train(table)


@pytest.mark.parametrize("transform", [lambda b: np.log2(b / (1 - b)), lambda b: 100 * b])
@pytest.mark.parametrize("rows", [slice(0, 0), slice(3, None)])
def test_the_value_type_is_inferred_for_each_sample(betas, transform, rows):
    mixed = transform_features(betas, transform, rows)
    np.testing.assert_allclose(read(mixed).filter(like="cg"), betas.iloc[:, 4:], atol=1e-5)


def test_the_value_type_option_overrides_the_inference(betas):
    actual = read(betas, value_type="percent").filter(like="cg")
    np.testing.assert_allclose(actual, betas.iloc[:, 4:] / 100, 1e-5)


@pytest.fixture
def counts():
    values = np.random.default_rng(0).poisson(np.geomspace(5, 5000, 200), (6, 200))
    return pd.DataFrame(values, list("abcdef"), [f"ENSG{i:011}" for i in range(200)])


@pytest.mark.parametrize("total", [1e6, 4e5])
def test_a_clock_for_counts_rejects_tpm_and_fpkm(counts, total):
    def load_for_counts(table, **options):
        expected = ExpectedFeatures(list(counts), "counts", 200)
        files = SourceFiles(None, table, None)
        return load_dataset(files, DataConfig(**options), ValidationReport(), expected=expected)[1]

    rates = counts / np.random.default_rng(1).uniform(500, 5000, 200)
    normalized = rates.div(rates.sum(axis=1), axis=0).mul(total).round(2)
    with pytest.raises(TnflError, match="TPM or FPKM, but the clock"):
        load_for_counts(normalized)
    assert load_for_counts(normalized, value_type="counts").value_type == "counts"
    cpm = counts.div(counts.sum(axis=1), axis=0) * 1e6
    np.testing.assert_allclose(load_for_counts(cpm).array, cpm, 1e-5)


def test_summary_rows_are_excluded_from_the_library_size(counts):
    counts.columns = [f"GENE{i}" for i in range(200)]
    actual = read(counts.assign(N_unmapped=9000, __no_feature=7000), value_type="counts")
    expected = counts.div(counts.sum(axis=1), axis=0) * 1e6
    assert actual.shape[1] == 201
    np.testing.assert_allclose(actual[counts.columns], expected, 1e-5)


@pytest.mark.parametrize("codes", [[-999], [999], [np.inf], [-9, -999], [-1, -1], [0, 0]])
def test_missing_value_codes_are_masked_and_listed(table, codes, caplog):
    table["glucose"] = np.random.default_rng(0).normal(90, 8, len(table))
    table.loc[: len(codes) - 1, "glucose"] = codes
    assert read(table)["glucose"].isna().tolist() == [*(table.index < len(codes))]
    assert "treated as missing in 'glucose'" in caplog.text
    assert read(table, keep=["glucose"])["glucose"].isna().sum() == np.isinf(codes).sum()


def test_zeros_are_missing_in_array_betas_but_not_in_a_skewed_feature(betas, table):
    betas.iloc[0, 4:7] = 0
    assert read(betas).filter(like="cg").isna().sum(axis=1).tolist()[:2] == [3, 0]
    assert read(betas[:1]).filter(like="cg").isna().sum().sum() == 3
    table["cigarettes"] = np.random.default_rng(0).normal(5, 10, len(table)).clip(0)
    assert read(table)["cigarettes"].notna().all()
