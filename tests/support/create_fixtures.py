"""Write one example of each stored format from simulated subjects: `create_fixtures.py DIRECTORY`.

Run it once for each new format. Existing directories under tests/fixtures never change. Their
private keys protect nothing.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import pandas as pd
import torch

import tnfl_flower as tnfl
from tests.support.helpers import load_test_centers, run_sites
from tnfl_dann.hyperparameters import DannHyperparameters
from tnfl_dann.model import DannDataset
from tnfl_dann.trainer import Trainer
from tnfl_flower.deployment.coordinator.runner import run_plan
from tnfl_flower.deployment.loopback.provisioning import provision_deployment
from tnfl_flower.experiments.dann.checkpoints import serialize_checkpoint

NARROW_LAYERS = "width=8,feedforward=8,experts=3,expert_width=4"
CLOCK_OPTIONS = {
    "default": {"overrides": NARROW_LAYERS},
    "paper": {"preset": "paper-ukb", "overrides": f"{NARROW_LAYERS},epochs=2,cvae_epochs=1"},
    "local": {"method": "local", "backbone": "linear"},
    "xgboost": {"backbone": "xgboost", "overrides": "epochs=1"},
    "mlp": {"backbone": "mlp", "overrides": "mlp_width=8,width=8"},
    "transformer": {"backbone": "transformer", "overrides": "width=8,feedforward=8"},
}


def write_clocks():
    clocks = {name: tnfl.train("data.csv", **CLOCK_OPTIONS[name]).clock for name in CLOCK_OPTIONS}
    clocks["dann"] = tnfl.dann_train("data.csv", alpha=1, filter="with", inner_folds=2).clock
    predictions = {}
    for name, clock in clocks.items():
        clock.save(f"clocks/{name}.safetensors")
        predictions[name] = clock.predict_table("data.csv")[::15]
    pd.concat(predictions, names=["clock", "row"]).to_csv("ages.csv", float_format="%.6g")


def write_checkpoint():
    x = torch.arange(120.0).sin().view(30, 4)
    one_hot, masks = torch.eye(2).repeat(15, 1), (torch.arange(30) % 3 > 0)[None]
    config = DannHyperparameters(
        hidden=(4, 4), latent=2, trunk_width=4, head_width=4, steps=2, epochs=3
    )
    dataset = DannDataset(x, 50 + 10 * x[:, 0], one_hot, (2,), masks)
    trainer = Trainer(dataset, [1], True, config, seed=0)
    trainer.train_epoch()
    Path("checkpoint.safetensors").write_bytes(serialize_checkpoint(trainer))


def write_sweep():
    tnfl.sweep("data.csv", out="sweep/out", orders=2, workers=1, backbones="linear")
    for name in ("runs.jsonl", "orders.csv"):
        next(Path("sweep").rglob(name)).rename(name)
    shutil.rmtree("sweep")


def write_deployment():
    options = {"data": Path("data.csv"), "overrides": NARROW_LAYERS}
    centers, edges = load_test_centers("data.csv"), [("site-1", "site-2")]
    coordinator, sites = provision_deployment(Path(), centers, edges, options)
    with run_sites(sites):
        run_plan(coordinator, None, {}, print, resume=False)
    shutil.rmtree("site-1")
    settings = sites[1].settings.model_copy(update={"data": Path("data.csv")})
    settings.write(Path("site-2", "site.json"))
    for lock in Path().glob("*/.lock"):
        lock.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        tnfl.simulate(centers=2, people=120, features=6).round(3).to_csv("data.csv", index=False)
        write_clocks()
        write_checkpoint()
        write_sweep()
        write_deployment()
