"""Builders that several test modules share."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.loading import load_centers
from tnfl_clients.preprocessing.feature_statistics import FeatureStatistics
from tnfl_clients.preprocessing.fitting import fit_preprocessor
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.site import Site
from tnfl_flower._flower.grid import InProcessGrid
from tnfl_flower.deployment.loopback.processes import launch_site_processes
from tnfl_strategies.protocol.configs import HardwareConfig, TrainingConfig

PROJECT_DIRECTORY = Path(__file__).parents[2]
CPU = torch.device("cpu")
TNFL_EXECUTABLE = Path(sys.executable).with_name("tnfl")
SHORT_PAPER_OPTIONS = {"preset": "paper-ukb", "overrides": {"epochs": 2, "cvae_epochs": 2}}


def run_tnfl(*arguments, **options):
    return subprocess.run(
        [TNFL_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, **options
    )


@contextmanager
def run_sites(sites):
    with launch_site_processes() as start:
        start([site.path for site in sites])
        yield


def load_test_centers(table):
    return load_centers(table, DataConfig(), seed=0)


def add_split_column(table):
    return table.assign(split=np.resize(["train"] * 7 + ["validation", "test", "test"], len(table)))


def fit_test_preprocessor(centers, **settings):
    """Run the statistics phase without messages or encryption."""
    settings, statistics = TrainingConfig(**settings), FeatureStatistics()
    features = sorted({name for center in centers for name in center.dataset.features})
    for center in centers:
        statistics = statistics.accumulate(
            center.get_split("train"), features, settings.preset == "default", DisclosurePolicy()
        )
    return Preprocessor.from_fitted(fit_preprocessor(statistics, features, settings, DataConfig()))


def get_weights(result):
    return {
        (center, name): tensor
        for center, network in result.clock.model.models.items()
        for name, tensor in network.state_dict().items()
    }


def have_equal_weights(first, second):
    first, second = get_weights(first), get_weights(second)
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


class RecordingGrid(InProcessGrid):
    """Records all messages and replies. `mutate_message` can alter a message before delivery."""

    def __init__(self, table, edges=None, mutate_message=lambda message, grid: None):
        super().__init__(Site.create_all(load_test_centers(table), edges, HardwareConfig()))
        self.sent, self.received, self.mutate_message = [], [], mutate_message

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        for message in messages:
            self.mutate_message(message, self)
        replies = super().send_and_receive(messages)
        self.sent += messages
        self.received += replies
        return replies
