"""What an analyst would write in place of each command: `python -m benchmarks.plain NAME ...`.

A long loop runs 20 times, and prints the seconds that the rest of it would take.
"""

import math
import sys
import time
from collections.abc import Callable

import pandas as pd

TIMED_REPETITIONS = 20


def time_repetitions(work: Callable[[], object], times: int) -> None:
    work()
    started = time.perf_counter()
    for _ in range(TIMED_REPETITIONS):
        work()
    print((time.perf_counter() - started) / TIMED_REPETITIONS * (times - TIMED_REPETITIONS - 1))


def select_features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="age").select_dtypes("number")


def run_check(data: str, _: str) -> None:
    table = pd.read_parquet(data)
    for _, item in table.groupby("center"):
        values = select_features(item)
        item.duplicated("sample_id"), values.isna().mean(), values.describe()
    select_features(table).corrwith(table["age"])


def run_predict(data: str, directory: str) -> None:
    import torch
    from torch import nn

    table = pd.read_parquet(data)
    x = select_features(table)
    x = torch.tensor(((x - x.mean()) / x.std()).fillna(0).to_numpy("float32"))
    network = nn.Sequential(nn.Linear(x.shape[1], 64), nn.GELU(), nn.Linear(64, 1))
    ages = network(x).detach()[:, 0].numpy()
    table[["sample_id"]].assign(age=ages).to_csv(f"{directory}/plain.csv")


def run_associate(_: str, directory: str) -> None:
    from statsmodels.formula.api import ols
    from statsmodels.stats.meta_analysis import combine_effects

    rows = pd.read_csv(f"{directory}/ages.csv").merge(pd.read_csv(f"{directory}/outcomes.csv"))
    fits = [
        ols("outcome ~ age_acceleration + age", item).fit() for _, item in rows.groupby("center")
    ]
    table_rows = pd.DataFrame((fit.params.iloc[1], fit.bse.iloc[1] ** 2) for fit in fits)
    combine_effects(*table_rows.T.to_numpy()).plot_forest().savefig(f"{directory}/plain.svg")


def run_explain(data: str, directory: str) -> None:
    """A pass for two quantiles of each feature, and for each pair. No search, test or figure."""
    from tnfl_flower import Clock
    from tnfl_flower.prediction.cohort import load_cohorts

    model = Clock.load(directory).model
    rows, _ = next(load_cohorts(model, data, None, None))
    inputs = model.preprocessor.transform(rows[rows.get_metadata_column("split") == "test"])
    features = len(model.preprocessor.schema.features)
    passes = 2 * features + math.comb(min(features, 100) + 1, 2)
    time_repetitions(lambda: model.models[""].predict(inputs), passes)


def run_dann(data: str, _: str) -> None:
    """The paper's network, for as many steps as our five folds take."""
    import torch

    from benchmarks.plain_dann import PlainDann

    table = pd.read_parquet(data)
    x = torch.tensor(select_features(table).fillna(0).to_numpy("float32"))
    centers, names = pd.factorize(table["center"])
    model = PlainDann(x.shape[1], [len(names)], alpha=1)
    age, labels = torch.tensor(table["age"].to_numpy("float32")), torch.tensor(centers)[:, None]
    time_repetitions(lambda: model.step(x, age, labels), 5 * 300)


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"](*sys.argv[2:])
