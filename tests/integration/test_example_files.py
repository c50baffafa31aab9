"""Real example files, if they are beside the checkout, give the published values."""

import pytest

from tests.support.helpers import PROJECT_DIRECTORY
from tnfl_flower import TnflError, read

EXAMPLE_DIRECTORY = PROJECT_DIRECTORY.parent / "shared" / "data" / "formats"
pytestmark = pytest.mark.skipif(not EXAMPLE_DIRECTORY.exists(), reason="Example files are absent.")


def read_example(name, **options):
    return read(EXAMPLE_DIRECTORY / name, **options).set_index("sample_id")


@pytest.mark.parametrize(
    ("name", "sample_count", "sample", "feature", "value"),
    [
        ("GSE41169_excerpt_series_matrix.txt", 5, "GSM1009660", "cg00000029", 0.4549308),
        ("GSE51280_series_matrix.txt.gz", 24, "GSM1241791", "20", -3.879630853),
        ("horvath_example55_betas.csv", 16, "GSM946048", "cg00000292", 0.705861),
        ("olink_long_comma.csv", 1, "A1", "CHL1", 12.9561425886431),
        ("olink_long_comma_12samples.csv", 13, "A1", "CHL1", 12.956143),
        ("olink_long_semicolon.csv", 4, "S01", "DYNC1H1", -3.9891),
        ("olink_wide.xlsx", 160, "A1", "CHL1", 12.956143),
        ("olink_explore_ht.parquet", 1, "Sample_1", "MAPT", 0.0),
        ("somalogic_example10.adat", 10, "1", "10000-28", 476.5),
        ("pbmc68k_reduced.h5ad", 700, "AAAGCCTGGCTAAC-1", "HES4", -0.326),
        ("featurecounts_single.txt", 1, "WT__1_S1", "gene-LEPBI_RS00020", 17),
        ("featurecounts_multi.txt", 6, "WT__3_S3", "gene-LEPBI_RS00020", 11),
    ],
)
def test_published_value(name, sample_count, sample, feature, value):
    table = read_example(name, as_written=True)
    assert len(table) == sample_count
    assert table.loc[sample, feature] == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "first", "last"),
    [
        ("GSE41169_excerpt_series_matrix.txt", {}, 32, 32),
        ("GSE51280_series_matrix.txt.gz", {}, 58, 53),
        ("GSE111016_series_matrix.txt", {}, 69, 66),
        ("GSE145480_series_matrix.txt", {"unit": "months"}, 8, 28),
        ("GSE145480_series_matrix.txt", {}, 8 / 12, 28 / 12),
        ("somalogic_example10.adat", {}, 76, 62),
    ],
)
def test_published_ages(name, options, first, last):
    assert read_example(name, **options)["age"].iloc[[0, -1]].tolist() == pytest.approx(
        [first, last]
    )


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("olink_wide.xlsx", (156, 184)),
        ("olink_long_comma_12samples.csv", (11, 184)),
        ("somalogic_example10.adat", (9, 4979)),
        ("featurecounts_multi.txt", (6, 198)),
        ("pbmc68k_reduced.h5ad", (700, 765)),
        ("GSE51280_series_matrix.txt.gz", (24, 123)),
    ],
)
def test_controls_and_qc_columns_are_excluded(name, shape):
    assert read_example(name).select_dtypes("float32").shape == shape


def test_file_of_controls_has_no_samples():
    with pytest.raises(TnflError, match="only controls"):
        read_example("olink_long_semicolon.csv")


def test_counts_become_counts_per_million():
    counts = read_example("featurecounts_single.txt")
    assert counts.loc["WT__1_S1", "gene-LEPBI_RS00020"] == pytest.approx(17e6 / 5073)


def test_sample_sheets_join():
    brain = read_example(
        "horvath_example55_betas.csv", samples=EXAMPLE_DIRECTORY / "horvath_example55_samples.csv"
    )
    assert brain.loc["GSM946048", ["age", "sex"]].tolist() == [60, "male"]
    assert (brain["age"].min(), brain["age"].max()) == (1, 60)
    plasma = read_example("olink_wide.xlsx", samples=EXAMPLE_DIRECTORY / "olink_wide_samples.csv")
    assert plasma.loc["A1", "subject_id"] == "ID1"
