"""The paper's claims, measured by `sweep` on the methylation table and the simulated cohort."""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.common import (
    CACHE_DIRECTORY,
    METHYLATION,
    get_simulated_table,
    get_split_table,
    print_table,
)
from tnfl_flower import sweep

BASELINES = {"paper": ("paper-local", "no-replay"), "default": ("local", "default-no-replay")}


def measure_claims(
    name: str, table: Path, orders: int, scenario_orders: int, include_all_scenarios: bool
) -> None:
    """`scenario_orders` is the number of orders for each of the further scenarios."""

    def run_sweep(scenario: str, methods: list[str], count: int, **options: str) -> dict:
        out = CACHE_DIRECTORY / "-".join(["claims", name, scenario, *options.values()])
        return sweep(
            table, out=out, scenarios=scenario, methods=methods, orders=count, max_auc=1, **options
        ).tables

    baselines = [baseline for pair in BASELINES.values() for baseline in pair]
    natural = run_sweep("natural", ["fedavg", *BASELINES, *baselines], orders)
    summary, table_rows = natural["summary"].set_index("method"), natural["orders"]
    other_scenarios = {"perturbed": run_sweep("perturbed", [*BASELINES], scenario_orders)}
    if include_all_scenarios:
        other_scenarios["age-bands"] = run_sweep(
            "age-bands", [*BASELINES, "no-replay", "default-no-replay"], scenario_orders
        )
        other_scenarios["random graphs"] = run_sweep(
            "natural", [*BASELINES], scenario_orders, routes="random-graphs"
        )

    def build_column(method: str) -> dict:
        item, (local, ablation) = summary.loc[method], BASELINES[method]
        ranges = natural["centers"].query("method == @method")["client_range"]
        results = {
            "Error": item["mae"],
            "Highest minus lowest": item["highest"] - item["lowest"],
            "Local": summary["mae"][local],
            "FedAvg": summary["mae"]["fedavg"],
            "Client range, median": item["client_range"],
            "Client range, highest": ranges.max(),
            "Degradation": item["degradation"],
            "Forgetting %": item["forgetting"],
            "Without replay": summary["mae"][ablation],
            "First orders": table_rows.query("method == @method")["mae"][:scenario_orders].mean(),
        }
        for scenario, tables in other_scenarios.items():
            errors = tables["summary"].set_index("method")["mae"]
            results |= {scenario: errors[method], f"{scenario}, no replay": errors.get(ablation)}
        return results

    results = pd.DataFrame({method: build_column(method) for method in BASELINES}).dropna()
    print_table(name, results.rename_axis("Measure").reset_index().to_dict("records"))


if __name__ == "__main__":
    for benchmark in sys.argv[1:] or ["methylation", "simulated"]:
        if benchmark == "methylation":
            measure_claims(
                benchmark, get_split_table(METHYLATION, 0), 20, 5, include_all_scenarios=True
            )
        else:
            measure_claims(benchmark, get_simulated_table(1), 4, 1, include_all_scenarios=False)
