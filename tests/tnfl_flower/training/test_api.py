"""`train` on data that the caller holds."""

import numpy as np
import pandas as pd
import pytest

from tnfl_flower import train


def test_rows_without_measurements_are_excluded(table, result, caplog):
    empty = table[:60:3].assign(sample_id=lambda rows: "empty-" + rows["sample_id"])
    empty.iloc[:, 10:] = np.nan
    actual = train(pd.concat([empty, table], ignore_index=True))
    assert "20 rows of the table" in caplog.text
    assert actual.mae == pytest.approx(result.mae, rel=1e-3)
    assert actual.training_subject_counts == result.training_subject_counts


def test_output_directory_has_no_sample_id(result, tmp_path):
    result.save(tmp_path / "run")
    shared_files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert len(shared_files) > 10
    assert not [path for path in shared_files if b"sim000" in path.read_bytes()]
    private_paths = [tmp_path / "run-private", *(tmp_path / "run-private").rglob("*")]
    assert "sim000" in (tmp_path / "run-private/centers/site-1.csv").read_text()
    assert [path for path in private_paths if path.stat().st_mode & 0o077] == []


def test_overwrite_removes_per_sample_files_of_format_1(result, tmp_path):
    result.save(tmp_path / "run")
    (tmp_path / "run-private/centers").rename(tmp_path / "run/centers")
    (tmp_path / "run/centers/notes.csv").write_text("note\nunrelated\n")
    result.save(tmp_path / "run", overwrite=True)
    assert [path.name for path in (tmp_path / "run/centers").iterdir()] == ["notes.csv"]


def test_long_center_names_with_one_prefix_get_separate_files(table, tmp_path):
    table["center"] = "\N{CYRILLIC CAPITAL LETTER ZHE}" * 45 + table["center"]
    result = train(table, out=tmp_path / "run")
    rows = pd.concat(map(pd.read_csv, (tmp_path / "run-private/centers").iterdir()))
    assert rows["center"].nunique() == 3 and len(rows) == result.overall.rows
