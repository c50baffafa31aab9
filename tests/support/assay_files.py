"""A small simulated matrix, and helpers that read files at the level of `tnfl_clients.io`."""

import numpy as np
import pandas as pd

from tnfl_clients.io.options import ReadOptions
from tnfl_clients.io.registry import open_assay
from tnfl_clients.io.table import normalize_header

BETAS = pd.DataFrame(
    np.random.default_rng(0).uniform(0.05, 0.95, (7, 5)).round(4),
    index=[f"S{index}" for index in range(7)],
    columns=[f"cg{index:08}" for index in range(5)],
)
"""Samples in rows, CpGs in columns."""
TABLE = BETAS.rename_axis("sample_id").reset_index().assign(age=np.arange(7) * 10.5 + 20)


def is_label(header):
    return normalize_header(header) in {"sampleid", "id", "eid", "age", "sex", "center"}


def open_test_assay(data, samples=(), known=(), **options):
    return open_assay(data, is_label, samples, known, ReadOptions.from_options(options))


def collect_values(assay):
    """Return the (samples, features) values, indexed by the ids."""
    columns = assay.sample_metadata.columns
    candidates = [name for name in columns if normalize_header(name) in ("sampleid", "eid")]
    id_column = "sample_id" if "sample_id" in columns else (candidates or columns)[0]
    ids = assay.sample_metadata.read_text([id_column])[id_column].tolist()
    values = np.full((len(assay.features), len(ids)), -1e9)
    for features, samples, block in assay.iter_blocks(np.arange(len(assay.features))):
        values[np.ix_(features, samples)] = block
    return pd.DataFrame(values.T, ids, assay.features)


def assert_values(assay, expected=BETAS):
    actual = collect_values(assay)
    assert (list(actual.index), list(actual.columns)) == (
        list(expected.index),
        list(expected.columns),
    )
    np.testing.assert_allclose(actual, expected.astype(float), rtol=1e-6)


def get_metadata(assay, name):
    return assay.sample_metadata.read_text([name])[name].tolist()


def write_text(directory, text, name="data.csv", encoding="utf-8"):
    (directory / name).write_text(text, encoding, newline="")
    return directory / name


def format_notes(assay):
    return " ".join(map(str, assay.notes))
