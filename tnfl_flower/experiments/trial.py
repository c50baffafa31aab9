"""One run of an experiment, through the same strategy and clients as `train`."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from tnfl_clients.clock import ClockModel
from tnfl_clients.data.config import DataConfig
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.splits import SiteDataset, pool_centers, split_by_center
from tnfl_clients.hardware import limit_threads, resolve_device
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.site import Site
from tnfl_flower._flower.grid import InProcessGrid, suppress_flower_logs
from tnfl_flower.experiments.config import MethodSpec, RouteKind, Scenario
from tnfl_flower.experiments.dann.checkpoints import CheckpointStore
from tnfl_flower.experiments.dann.config import DannConfig
from tnfl_flower.experiments.dann.fitting import fit_dann
from tnfl_flower.experiments.dann.training_set import TrainingSet
from tnfl_flower.training import workflow
from tnfl_strategies.federation import Federation
from tnfl_strategies.planning import RunConfig
from tnfl_strategies.protocol.configs import Device, HardwareConfig, TrainingConfig
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.progress import ignore_progress

Command = Literal["compare", "sweep"]


class TrialKey(BaseModel):
    """Identifies a run. `routes` is None for a baseline; `new_site` is the held-out center."""

    model_config = ConfigDict(frozen=True)

    scenario: Scenario
    spec: MethodSpec
    routes: RouteKind | None = None
    route: tuple[str, ...] = ()
    density: float | None = None
    new_site: str | None = None


@dataclass(frozen=True)
class Trial:
    """Everything that a worker needs for one run, except the dataset."""

    key: TrialKey
    command: Command
    training_config: TrainingConfig
    data_config: DataConfig
    device: Device
    returns_clock: bool


@dataclass(frozen=True)
class TrialResult:
    """`values` holds predictions for `compare`, and (n_hops, n_centers) test MAEs for `sweep`."""

    values: np.ndarray
    clock: bytes = b""


def run_trial(trial: Trial, dataset: Dataset) -> TrialResult:
    """Run `trial` on one thread, so that no result depends on the number of workers."""
    try:
        with suppress_flower_logs(), limit_threads(1):
            return _train_and_evaluate(trial, split_by_center(dataset, trial.data_config))
    except TnflError as error:
        method, backbone = trial.key.spec
        raise TnflError(f"{method}, {backbone}, {trial.key.scenario}: {error}") from None


def _train_and_evaluate(trial: Trial, centers: list[SiteDataset]) -> TrialResult:
    key, recorder = trial.key, _ErrorRecorder([center.get_split("test") for center in centers])
    records_hops = trial.command == "sweep" and key.spec.is_sequential
    hardware = HardwareConfig(threads=1, device=trial.device)

    def create_federation(members: list[SiteDataset]) -> Federation:
        on_hop_end = recorder.record_hop if records_hops else None
        sites = Site.create_all(members, None, hardware, on_hop_end=on_hop_end)
        return Federation.discover_sites(InProcessGrid(sites))

    members = [center for center in centers if center.name != key.new_site]
    if key.spec.method == "dann":
        model = _train_dann(trial, pool_centers(members), hardware)
    else:
        is_pooled = trial.training_config.method == "pooled"
        federation = create_federation([pool_centers(members)] if is_pooled else members)
        config = RunConfig(trial.training_config, route=key.route)
        model = workflow.train_model(federation, config, ignore_progress).model
    clock = b""
    if trial.returns_clock:
        model = replace(model, provenance=model.provenance | {"scenario": key.scenario})
        clock = workflow.calibrate_and_evaluate(create_federation(members), model)[0].to_bytes()
    if key.new_site is not None:
        held_out = next(center for center in centers if center.name == key.new_site)
        return TrialResult(model.predict(held_out.dataset))
    if not records_hops:
        predictions = [model.predict(dataset) for dataset in recorder.datasets]
        if trial.command == "compare":
            return TrialResult(np.concatenate(predictions), clock)
        recorder.record_predictions(predictions)
    return TrialResult(np.array(recorder.errors), clock)


def _train_dann(trial: Trial, pooled: SiteDataset, hardware: HardwareConfig) -> ClockModel:
    config = DannConfig(attributes=("center",), seed=trial.training_config.seed)
    training_set = TrainingSet.from_dataset(pooled.get_split("train"), trial.data_config, config)
    device = resolve_device(hardware)
    is_held_out = trial.key.new_site is not None
    return fit_dann(
        training_set, config, device, CheckpointStore(), for_new_studies=is_held_out
    ).build_clock()


class _ErrorRecorder:
    """Collects each center's test MAE, which is NaN for a center without test rows."""

    def __init__(self, datasets: list[Dataset]) -> None:
        self.datasets, self.targets = datasets, [dataset.target for dataset in datasets]
        self.errors: list[list[float]] = []
        self._inputs: torch.Tensor | None = None

    def record_hop(self, preprocessor: Preprocessor, model: Backbone, device: torch.device) -> None:
        if self._inputs is None:
            self._inputs = torch.cat([*map(preprocessor.transform, self.datasets)]).to(device)
        parts = model.predict(self._inputs).cpu().split([*map(len, self.targets)])
        self.record_predictions([preprocessor.schema.clip_to_valid_range(p.numpy()) for p in parts])

    def record_predictions(self, predictions: list[np.ndarray]) -> None:
        pairs = zip(predictions, self.targets, strict=True)
        self.errors.append([np.abs(p - y).mean() if len(y) else np.nan for p, y in pairs])
