"""The default method against the yardstick on the real tables, over fixed splits."""

import json
import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.common import (
    METHYLATION,
    SHARED_DIRECTORY,
    get_paper_route,
    get_split_table,
    load_or_measure,
    print_table,
    run_yardstick,
)
from tnfl_flower import train
from tnfl_flower.prediction.cohort import load_cohorts

SPLIT_COUNTS = {
    METHYLATION: 10,
    "dnam_blood_hannum": 20,
    "prot_olink_zoodsma": 10,
    "prot_somascan_lehallier": 20,
    "clinical_nhanes": 10,
    "microbiome_atlas1006": 10,
}


def measure_split(
    name: str, seed: int, order: int | None = None, use_union: bool = False, **options: object
) -> dict:
    """Scored on every test row, as the yardstick is, and not on the rows that may be shared."""
    table = pd.read_parquet(get_split_table(name, seed))
    if use_union:
        all_rows = pd.read_parquet(
            SHARED_DIRECTORY / "data" / "human" / name / "data_union.parquet"
        )
        table = all_rows.merge(table[["center", "sample_id", "split"]])
    route = None if order is None else get_paper_route(table, order)
    result = train(
        table, seed=seed if order is None else order, route=route, threads=1, max_auc=1, **options
    )
    # `predict` withholds an age where over half of the values are missing; the yardstick does not.
    model = result.clock.model
    test, _ = next(load_cohorts(model, table.query("split == 'test'"), None, None))
    predicted = model.predict(test)
    lower, upper = model.compute_interval(predicted)
    audited_hops = [hop for hop in result.hops[:-1] if hop.audit]
    return {
        "mae": np.abs(predicted - test.target).mean(),
        "age": test.target.tolist(),
        "covered": ((lower <= test.target) & (test.target <= upper)).tolist(),
        "width": (upper - lower).mean(),
        "audits": [
            (hop.center, hop.audit.auc, hop.audit.validation_people) for hop in audited_hops
        ],
    }


def list_runs(name: str, method: str) -> list[dict]:
    return [
        load_or_measure(
            f"{name}.{seed}.ours-{method}", partial(measure_split, name, seed, method=method)
        )
        for seed in range(SPLIT_COUNTS[name])
    ]


def list_errors(name: str, method: str) -> np.ndarray:
    return np.array([run["mae"] for run in list_runs(name, method)])


def run_baseline(script: str, name: str, seed: int, order: int) -> dict:
    options = ["--seed", order, "--threads", 1] if script == "paper" else []
    suffix = "" if order == seed else f"-{order}"
    return load_or_measure(
        f"{name}.{seed}.{script}{suffix}",
        lambda: json.loads(
            run_yardstick(f"{script}.py", get_split_table(name, seed), *options).output
        ),
    )


def format_ratio(tnfl_errors: np.ndarray, baseline_errors: np.ndarray) -> str:
    """Return the baseline's mean error, and TNFL's ratio to it with a paired 95% interval."""
    half_width = (
        stats.t.ppf(0.975, len(tnfl_errors) - 1)
        * stats.sem(tnfl_errors - baseline_errors)
        / baseline_errors.mean()
    )
    ratio = tnfl_errors.mean() / baseline_errors.mean()
    return f"{baseline_errors.mean():.2f}: {ratio:.3f} ± {half_width:.3f}"


def compare_with_baselines(name: str) -> dict:
    pooled = pd.DataFrame(
        run_baseline("pooled", name, seed, seed) for seed in range(SPLIT_COUNTS[name])
    )
    tnfl_errors, best = list_errors(name, "tnfl"), pooled.mean().idxmin()
    return {
        "Table": name,
        "TNFL": f"{tnfl_errors.mean():.2f}",
        "Pooled ridge": format_ratio(tnfl_errors, pooled["ridge"].to_numpy()),
        "Best pooled model": f"{best}, {format_ratio(tnfl_errors, pooled[best].to_numpy())}",
        "`--method pooled`": format_ratio(tnfl_errors, list_errors(name, "pooled")),
        "FedAvg": format_ratio(tnfl_errors, list_errors(name, "fedavg")),
    }


def summarize_intervals_and_audit(name: str) -> dict:
    finished = list_runs(name, "tnfl")
    rows = pd.concat(
        pd.DataFrame({key: run[key] for key in ("age", "covered")}) for run in finished
    )
    thirds = rows.groupby(pd.cut(rows["age"], 3), observed=True)["covered"].mean()
    audits = pd.DataFrame(
        [a for run in finished for a in run["audits"]], columns=["at", "auc", "n"]
    )
    large = audits.query("n >= 30").groupby("at")["auc"].mean()
    return {
        "Table": name,
        "Coverage": f"{rows['covered'].mean():.1%}",
        "By third of the age range": ", ".join(f"{fraction:.1%}" for fraction in thirds),
        "Mean width": f"{np.mean([run['width'] for run in finished]):.1f}",
        "Mean AUC": audits["auc"].mean(),
        "Highest center with 30 validation subjects": large.max() if len(large) else "none",
    }


def compare_with_paper() -> None:
    def measure_orders(orders: int, preset: str) -> np.ndarray:
        def measure_order(order: int) -> float:
            return measure_split(METHYLATION, 0, order, preset=preset)["mae"]

        name = f"{METHYLATION}.0.ours-{preset}-order"
        return np.array(
            [load_or_measure(f"{name}-{i}", partial(measure_order, i)) for i in range(orders)]
        )

    by_split = np.array(
        [run_baseline("paper", METHYLATION, seed, seed)["mae"] for seed in range(10)]
    )
    same_split = np.array(
        [run_baseline("paper", METHYLATION, 0, order)["mae"] for order in range(5)]
    )
    default = measure_orders(20, "default")
    print("\nRatio to paper.py, over 10 splits for the default and 5 orders for paper-ukb")
    print(f"Default: {format_ratio(list_errors(METHYLATION, 'tnfl'), by_split)}")
    print(f"paper-ukb: {format_ratio(measure_orders(5, 'paper-ukb'), same_split)}")
    print(f"Default over 20 orders: {default.min():.3f} to {default.max():.3f}")


if __name__ == "__main__":
    names = sys.argv[1:] or list(SPLIT_COUNTS)
    print_table("Intervals and disclosure", [summarize_intervals_and_audit(name) for name in names])
    if METHYLATION in names:
        compare_with_paper()
    print_table("Test error", [compare_with_baselines(name) for name in names])
