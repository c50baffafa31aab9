"""The DANN on new studies: real mice, real methylation beside TNFL, and a confounded batch."""

import sys

import pandas as pd

import tnfl_flower as tnfl
from benchmarks.common import CACHE_DIRECTORY, METHYLATION, SHARED_DIRECTORY, print_table
from benchmarks.simulated_studies import PLANTED_GENES, simulate_conresulted_studies

DATA = SHARED_DIRECTORY / "data"
MICE = DATA / "rna" / "mouse_multistudy"
MOUSE_OPTIONS = {"samples": MICE / "samples.csv", "genes": MICE / "genes.csv", "unit": "months"}


def evaluate_mice() -> None:
    gene_sets = sorted((DATA / "annotation" / "gene_sets").glob("*reactome*.gmt*"))
    options = MOUSE_OPTIONS | {
        "gene_sets": gene_sets,
        "out": CACHE_DIRECTORY / "mice",
        "overwrite": True,
    }
    print(tnfl.dann_evaluate(MICE / "counts.parquet", **options))


def compare_interventions() -> None:
    for design in (
        {"study": "GSE139213", "control": "vehicle", "strata": "genotype"},
        {"study": "Browder2022", "control": "none"},
    ):
        options = (
            MOUSE_OPTIONS | design | {"out": CACHE_DIRECTORY / design["study"], "overwrite": True}
        )
        tests = tnfl.dann_intervene(MICE / "counts.parquet", **options).tables["tests"]
        print_table(design["study"], tests.query("model in ('dann', 'ridge')").to_dict("records"))


def evaluate_methylation() -> None:
    methods = ["default", "dann"]
    result = tnfl.compare(
        DATA / "human" / METHYLATION / "data.parquet",
        out=CACHE_DIRECTORY / "new-sites",
        methods=methods,
        new_site=methods,
        backbones="agemoe",
        orders=1,
        workers=1,
    )
    by_center = result.tables["new_site"].pivot(index="center", columns="method", values="mae")
    by_center.loc["(mean over centers)"] = by_center.drop("(all)", errors="ignore").mean()
    print(result, by_center.round(2), sep="\n")


def evaluate_simulated() -> None:
    """Use seeds on which the default preset was not tuned."""
    rows = []
    for seed in range(10, 15):
        tables = tnfl.dann_evaluate(
            simulate_conresulted_studies(seed),
            held_out="study-6",
            alpha="0,1",
            rivals="ridge",
            seed=seed,
        ).tables
        result = tables["summary"].merge(tables["probes"], "left", "model")
        planted = tables["genes"]["feature"][: len(PLANTED_GENES)].isin(PLANTED_GENES).sum()
        rows.append(result[["model", "mae", "accuracy", "permuted"]].assign(planted=planted))
    means = pd.concat(rows).groupby("model", sort=False, as_index=False).mean()
    print_table("A confounded batch, means over 5 seeds", means.to_dict("records"))


if __name__ == "__main__":
    benchmarks = {
        "mice": evaluate_mice,
        "interventions": compare_interventions,
        "methylation": evaluate_methylation,
        "simulated": evaluate_simulated,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
