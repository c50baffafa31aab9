"""Builders for the tests of learners and replay generators."""

from tests.support.helpers import (
    CPU,
    fit_test_preprocessor,
    load_test_centers,
)
from tnfl_clients.learners.gaussian_replay import GaussianReplay
from tnfl_clients.preprocessing.preprocessor import PreparedDataset
from tnfl_clients.privacy.policy import DisclosurePolicy

POLICY = DisclosurePolicy()


def prepare_sites(table):
    centers = load_test_centers(table.assign(split="train"))
    preprocessor = fit_test_preprocessor(centers)
    return preprocessor, [
        preprocessor.prepare(center.get_split("train"), CPU) for center in centers
    ]


def fit_replay(preprocessor, parts):
    replay = GaussianReplay(preprocessor.schema, CPU)
    for rows in parts:
        empty = PreparedDataset(
            rows.inputs[:0], rows.target[:0], rows.weights[:0], rows.subject_index[:0]
        )
        replay.partial_fit(rows, empty, POLICY)
    return replay
