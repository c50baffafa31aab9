"""The accelerations of a training run, and `associate` on its directory."""

import numpy as np
import pandas as pd

from tests.support.helpers import add_split_column, load_test_centers
from tnfl_clients.data.splits import assign_fold
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_flower import associate, train


def test_run_directory_is_associated_in_both_layouts_with_names_escaped(table, tmp_path):
    names = {"site-1": "<b>x</b>", "site-2": "=1+1", "site-3": "я" * 45}
    table = table.assign(center=table["center"].map(names), sample_id="=" + table["sample_id"])
    result = train(table, out=(run := tmp_path / "run"))
    rows = pd.concat(result.acceleration.values())
    line = np.polyfit(rows["age"], rows["predicted_age"], 1)
    residuals = rows["predicted_age"] - np.polyval(line, rows["age"])
    assert len(rows) == result.overall.people
    np.testing.assert_allclose(rows["age_acceleration"], residuals, atol=1e-4)

    actual = associate(run, samples=table, outcome="protein_0001", out=run)
    assert sorted(actual.centers) == sorted(names.values())
    assert actual.combined.fixed.people == len(rows)
    assert "<b>x" not in (run / "association.html").read_text()
    for path in tmp_path.rglob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=").any()
    (tmp_path / "run-private" / "centers").rename(run / "centers")
    assert associate(run, samples=table, outcome="protein_0001").combined == actual.combined


def test_overwrite_deletes_the_accelerations_of_the_previous_clock(table, result, tmp_path):
    result.save(tmp_path / "run")
    table = add_split_column(table)
    table.loc[table["center"] == "site-1", "split"] = "train"
    train(table, out=tmp_path / "run", overwrite=True)
    assert sorted(path.stem for path in tmp_path.glob("*/centers/*")) == ["site-2", "site-3"]


def test_cross_fitting_scores_each_sample_once_and_out_of_sample(table):
    table["subject_id"] = table["center"] + (table.index // 2).astype(str)
    rows = pd.concat(train(table, folds=2).acceleration.values())
    assert sorted(rows["sample_id"]) == sorted(table["sample_id"])
    assert associate(rows, samples=table, outcome="protein_0001").combined.fixed.people >= 300
    for center in load_test_centers(table):
        fold = assign_fold(center, 0, 2, seed=0, policy=DisclosurePolicy())
        scored = rows.query("fold == 1 and center == @center.name")
        training_subjects = fold.get_split("train", "calibrate").get_metadata_column("subject_id")
        assert set(scored["subject_id"]).isdisjoint(training_subjects)
        sample_ids = fold.dataset.get_metadata_column("sample_id")
        expected = table.set_index("sample_id").loc[sample_ids, fold.dataset.features]
        np.testing.assert_array_equal(fold.dataset.values, expected)
