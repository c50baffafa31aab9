"""`tnfl explain` at UK Biobank's size: its time, and its leaders against the exhaustive answer."""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch

from benchmarks.common import TNFL_EXECUTABLE, get_simulated_table, print_table, time_process
from tnfl_flower import Clock
from tnfl_flower.analysis.explanation import features, synergy
from tnfl_flower.analysis.explanation.perturbation import PerturbationEvaluator
from tnfl_flower.prediction.cohort import load_cohorts


@torch.no_grad()
def measure_explanation(*options: str) -> dict:
    table = get_simulated_table(1)
    with tempfile.TemporaryDirectory() as out:
        time_process(TNFL_EXECUTABLE, "train", table, "--out", out, *options)
        run = time_process(
            TNFL_EXECUTABLE, "explain", out, table, "--out", Path(out, "why"), "--threads", 1
        )
        ranked, pairs = (
            pd.read_csv(Path(out, "why", f"{name}.csv")) for name in ("features", "pairs")
        )
        plain = float(
            time_process(sys.executable, "-m", "benchmarks.plain", "explain", table, out).output
        )
        model = Clock.load(out).model
    rows, _ = next(load_cohorts(model, table, None, None))
    names, backbone = pd.Index(model.preprocessor.schema.features), model.models[""]
    inputs = model.preprocessor.transform(rows[rows.get_metadata_column("split") == "test"])
    evaluator = PerturbationEvaluator(backbone, inputs, len(names))
    features.SCREENING_ROW_COUNT = synergy.SCREENING_ROW_COUNT = len(inputs)
    exhaustive = features.compute_influence(
        evaluator, "age", features.compute_quantiles(evaluator), 100
    )
    top_features = torch.tensor(names.get_indexer(ranked["feature"][:100]))
    all_rows = synergy.rank_pairs(
        synergy.FeatureAblation(evaluator, "age", torch.arange(len(inputs)), top_features)
    )
    strongest = {
        (ranked["feature"][a], ranked["feature"][b])
        for a, b in all_rows[["a", "b"]][:100].to_numpy()
    }
    return {
        "Test rows": len(inputs),
        "Seconds": run.seconds,
        "Peak GB": run.peak_gb,
        "Seconds of plain passes": plain,
        "Times as fast": plain / run.seconds,
        "Features of 100": len(set(names[exhaustive.index[:100]]) & set(ranked["feature"][:100])),
        "Pairs of 100": len(
            strongest & {*zip(pairs["feature_a"][:100], pairs["feature_b"][:100], strict=True)}
        ),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table("Explanation", [measure_explanation(*sys.argv[1:])])
