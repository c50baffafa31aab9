"""Reading, training and prediction together, on files as users save them."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.metrics import get_scorer, r2_score

from tests.support.helpers import add_split_column, load_test_centers
from tnfl_flower import Clock, TnflError, read, train

SERIALIZERS = {
    "plain": lambda t: t.to_csv(index=False),
    "european": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "excel": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "title": lambda t: "Export of 3 May\n\n" + t.to_csv(index=False) + ",,,\n\n",
    "headers": lambda t: t.rename(columns={"age": "Age", "sample_id": "Sample ID"}).to_csv(
        index=False
    ),
    "letters": lambda t: t.assign(sex=t["sex"].str[0].str.upper()).to_csv(index=False),
    "reordered": lambda t: t.iloc[::-1, ::-1].to_csv(index=False),
    "row names of R": lambda t: t.set_index("sample_id").to_csv(index_label=False),
    "spaces": lambda t: t.to_csv(index=False, sep=" "),
    "transposed": lambda t: t.set_index("sample_id").T.to_csv(),
    "row names": lambda t: t.set_index("sample_id").rename_axis(None).to_csv(),
}


def assert_same_centers(data, table):
    for actual, expected in zip(load_test_centers(data), load_test_centers(table), strict=True):
        assert (actual.name, actual.dataset.features) == (expected.name, expected.dataset.features)
        np.testing.assert_array_equal(actual.dataset.values, expected.dataset.values)
        columns = list(expected.dataset.metadata)
        assert actual.dataset.metadata[columns].to_dict(
            "list"
        ) == expected.dataset.metadata.to_dict("list")


@pytest.mark.parametrize("style", SERIALIZERS)
def test_saved_file_equals_source_table(table, style, tmp_path):
    (tmp_path / "data.csv").write_text(SERIALIZERS[style](table), "utf-8", newline="")
    assert_same_centers(tmp_path / "data.csv", table)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_encodings(table, encoding, tmp_path):
    table["center"] = table["center"].replace("site-1", "Zürich")
    saved = table.replace("Zürich", "Zu\u0308rich") if encoding == "utf-16" else table
    saved.to_csv(tmp_path / "data.csv", index=False, encoding=encoding)
    assert_same_centers(tmp_path / "data.csv", table)


def test_anndata_file_equals_source_table(table, tmp_path):
    labels = table.iloc[:, :4].set_index("sample_id").rename_axis(None)
    data = anndata.AnnData(
        csr_matrix(table.iloc[:, 4:]), labels, pd.DataFrame(index=table.columns[4:])
    )
    assert_same_centers(data, table)
    data.write_h5ad(tmp_path / "a.h5ad")
    assert_same_centers(tmp_path / "a.h5ad", table)


def test_workbook_with_title_equals_source_table(table, tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame([["About this file"]]).to_excel(book, sheet_name="Notes", header=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Export of 3 May"
    assert_same_centers(tmp_path / "data.xlsx", table)


MATRIX_WRITERS = {
    "rows.csv": lambda values, path: values.to_csv(path),
    "columns.tsv.gz": lambda values, path: values.T.to_csv(path, sep="\t"),
    "names last.csv": lambda values, path: values.T.assign(gene=values.columns).to_csv(
        path, index=False
    ),
    "rows.parquet": lambda values, path: values.to_parquet(path),
    "columns.parquet": lambda values, path: values.T.to_parquet(path),
}


@pytest.fixture
def small_chunks(monkeypatch):
    """Lower the limits, so that a small table is read in chunks and stored on disk."""
    monkeypatch.setattr("tnfl_clients.io.delimited.CHUNK_VALUE_COUNT", 1)
    monkeypatch.setattr("tnfl_clients.io.delimited.MIN_CHUNK_ROWS", 17)
    monkeypatch.setattr("tnfl_clients.io.formats.arrow.CHUNK_VALUE_COUNT", 2000)
    monkeypatch.setattr("tnfl_clients.data.values.MAX_FEATURES", 10)
    monkeypatch.setattr("tnfl_clients.data.values.MAX_VALUES_IN_MEMORY", 1000)


@pytest.mark.parametrize("name", MATRIX_WRITERS)
def test_matrix_joins_sample_sheet_by_id(table, result, name, tmp_path, small_chunks):
    MATRIX_WRITERS[name](table.set_index("sample_id").iloc[::-1, :2:-1], tmp_path / name)
    sheet = table.iloc[:, :4].assign(weight=70.5).sample(frac=1, random_state=0)
    sheet.rename(columns={"sample_id": "Tube"}).to_csv(tmp_path / "sheet.csv", index=False)
    actual = train(tmp_path / name, samples=tmp_path / "sheet.csv").clock
    np.testing.assert_allclose(actual.predict(table), result.clock.predict(table), atol=1e-9)
    predictions = result.clock.predict_table(tmp_path / name, samples=tmp_path / "sheet.csv")
    np.testing.assert_allclose(
        predictions["predicted_age"][::-1], result.clock.predict(table), atol=1e-9
    )


def test_clock_selects_features_most_correlated_with_age(table, monkeypatch):
    monkeypatch.setattr("tnfl_clients.preprocessing.fitting.MAX_FEATURES", 5)
    table = add_split_column(table)
    rows = table[table["split"] == "train"]
    strongest = rows.filter(like="protein").corrwith(rows["age"]).abs().nlargest(5).index
    assert set(train(table).clock.feature_names_in_) == set(strongest)


def test_ids_changed_by_r_or_spreadsheet_are_joined():
    values = pd.DataFrame({"sample_id": ["X1.a", "7", "B"], "x": [0.1, 0.2, 0.3]})
    sheet = pd.DataFrame({"sample_id": ["b", "007", "1-a"], "age": [30, 20, 10]})
    assert read(values, samples=sheet)["age"].tolist() == [10, 20, 30]
    with pytest.raises(TnflError, match="several rows that differ"):
        read(values, samples=pd.concat([sheet, sheet.assign(age=5)]))


def test_row_numbers_are_not_join_keys(table, tmp_path):
    table = table.rename(columns={"sample_id": "Tube"})
    table.iloc[:, [0, 4]].to_csv(tmp_path / "values.csv")
    table.iloc[::-1, :4].reset_index(drop=True).to_csv(tmp_path / "sheet.csv")
    assert read(tmp_path / "values.csv", samples=tmp_path / "sheet.csv")["age"].equals(table["age"])
    table.iloc[:, [4]].to_csv(tmp_path / "values.csv")
    with pytest.raises(TnflError, match="row numbers"):
        read(tmp_path / "values.csv", samples=tmp_path / "sheet.csv")


def test_dict_of_tables_trains_like_single_table(table, result):
    tables = {name: rows.drop(columns="center") for name, rows in table.groupby("center")}
    np.testing.assert_array_equal(train(tables).clock.predict(table), result.clock.predict(table))


def test_directory_equals_single_table(table, tmp_path):
    for name, rows in table.groupby("center"):
        rows.drop(columns="center").to_csv(tmp_path / f"{name}.csv.gz", index=False)
    assert_same_centers(tmp_path, table)


def test_invalid_cell_is_named_only_in_private_message(table, tmp_path):
    table.astype(str).replace(str(table.iloc[3, 5]), "hemolyzed").to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(TnflError, match=r"'protein_0001'.*hemolyzed") as error:
        load_test_centers(tmp_path / "a.csv")
    assert "hemolyzed" not in error.value.public_message


def test_prediction_is_independent_of_other_rows_and_column_order(table, result):
    single_prediction = result.clock.predict(table.iloc[[7], ::-1].drop(columns=["age", "center"]))
    assert single_prediction[0] == pytest.approx(result.clock.predict(table)[7], abs=1e-9)


def test_clock_is_scikit_learn_regressor(table, result):
    expected = r2_score(table["age"], result.clock.predict(table))
    assert get_scorer("r2")(result.clock, table, table["age"]) == expected
    assert result.clock.score(table, table["age"]) == pytest.approx(expected)


def test_absent_features_are_listed_and_too_many_are_rejected(table, result, caplog):
    predicted = result.clock.predict_table(table.drop(columns="protein_0003"))
    assert "'protein_0003'" in caplog.text and (predicted["features_present"] == 23 / 24).all()
    with pytest.raises(TnflError, match="12 of the clock's 24 features are absent"):
        result.clock.predict(table.iloc[:, :16])


def test_intervals_widen_with_missing_features_and_keep_coverage(table, result):
    strongest = table.iloc[:, 4:].corrwith(table["age"]).abs().nlargest(4).index
    widths, covered = [], []
    for count in (0, 1, 4):
        incomplete = table.assign(**dict.fromkeys(strongest[:count], np.nan))
        # With a value in one row, a column is not as if absent.
        incomplete.iloc[-1] = table.iloc[-1]
        predictions = result.clock.predict_table(incomplete)
        covered.append(table["age"].between(predictions["lower"], predictions["upper"]).mean())
        assert result.clock.predict_table(incomplete[5:6])["upper"][0] == pytest.approx(
            predictions["upper"][5]
        )
        widths.append((predictions["upper"] - predictions["lower"]).mean())
    assert widths[0] < widths[1] < widths[2] and min(covered) == covered[0]
    with pytest.raises(TnflError, match="4 of the clock's 24 features are absent"):
        result.clock.predict(table.drop(columns=strongest))


def test_values_on_another_scale_are_rejected(table, result):
    with pytest.raises(TnflError, match="another scale"):
        result.clock.predict(pd.concat([table.iloc[:, :4], 100 * table.iloc[:, 4:]], axis=1))


def test_mostly_missing_row_has_no_prediction(table, result):
    table.iloc[0, 8:] = np.nan
    assert np.isnan(result.clock.predict(table)).nonzero()[0].tolist() == [0]


def test_truncated_or_pickled_clock_is_rejected(result, tmp_path):
    clock = result.clock.model.to_bytes()
    for data in (clock[:-9], pickle.dumps({})):
        (tmp_path / "clock").write_bytes(data)
        with pytest.raises(TnflError, match=r"not a clock.*corrupt"):
            Clock.load(tmp_path / "clock")
