"""`tnfl dann intervene`: predictions by treatment group, in a held-out study."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import stats

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.metadata import resolve_label
from tnfl_clients.data.splits import concatenate_centers
from tnfl_clients.hardware import limit_threads
from tnfl_clients.io.registry import DataSource
from tnfl_flower.analysis.multiple_testing import adjust_p_values
from tnfl_flower.experiments.dann.config import BaselineConfig, DannArguments, InterventionConfig
from tnfl_flower.experiments.dann.report import build_intervention_page, select_shareable_tests
from tnfl_flower.experiments.dann.run import (
    SELECTED_MODEL,
    DannRun,
    predict_models,
    resolve_studies,
    tabulate_predictions,
)
from tnfl_flower.output import get_private_directory, to_escaped_csv, write_files
from tnfl_flower.reporting.findings import Findings
from tnfl_strategies.protocol.errors import TnflError, format_names
from tnfl_strategies.protocol.progress import ProgressCallback, ignore_progress

MAX_DISTINCT_AGES = 6


class InterventionFindings(Findings):
    """Findings whose tests of groups with fewer than 5 subjects are saved privately only."""

    def save(self, output_directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the shareable tests to `output_directory`, and all to its private sibling."""
        tests = select_shareable_tests(self.tables["tests"])
        shareable = replace(
            self,
            tables=self.tables | {"tests": tests},
            summary_table=self.summary_table[self.summary_table.index.isin(tests.index)],
            build_page=lambda _: self.build_page(self),
        )
        Findings.save(shareable, output_directory, overwrite)
        files = {"tests.csv": to_escaped_csv(self.tables["tests"])}
        write_files(get_private_directory(output_directory), files, overwrite, is_private=True)


def dann_intervene(
    data: DataSource,
    *,
    study: str,
    control: str,
    group: str = "treatment",
    strata: Sequence[str] | None = None,
    samples: DataSource | None = None,
    rivals: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[DannArguments],
) -> Findings:
    """Compare predicted age between the groups of one study, by Welch's tests within strata.

    Parameters
    ----------
    data : path or DataFrame
        A data file, a directory with one file for each study, or a table.
    samples : path or DataFrame, optional
        A sample sheet, joined by id.
    study : str
        The study of the intervention, which is held out of training.
    control : str
        The value of the column `group` for the control group.
    group : str, default "treatment"
        The column that names the groups.
    strata : sequence of str, optional
        Columns to stratify by, besides tissue, sex and age.
    rivals : sequence of str, optional
        Baseline models. By default, all that are installed.
    out : path, optional
        Output directory. With it, an interrupted call resumes when it is repeated.
    overwrite : bool, default False
        Replace existing results in `out`.
    progress : callable, optional
        Receives each progress line.
    **options
        The model, data and hardware options of `tnfl dann intervene`, as in `DannArguments`.

    Returns
    -------
    Findings
        The tables `tests` and `predictions`.

    Raises
    ------
    TnflError
        If the data or an option is invalid, or training diverges.
    """
    run = DannRun("dann_intervene", out, overwrite, progress, options, data=data, samples=samples)
    config = InterventionConfig.from_options(
        {"study": study, "control": control, "group": group, "strata": strata}
    )
    baseline_names = BaselineConfig.from_options({"rivals": rivals}).resolve_names()
    run.validate_outputs(["tests", "predictions"])
    with limit_threads(run.hardware.threads):
        dataset = concatenate_centers(run.load_studies([config.group, *config.strata]))
        test_mask = dataset.metadata["center"].isin(resolve_studies(dataset, [config.study]))
        test = dataset[test_mask.to_numpy()]
        groups, control = _assign_groups(test, config)
        search = run.fit(dataset[~test_mask.to_numpy()])
        by_model = predict_models(search, [name for name in baseline_names if name != "mean"], test)
    predictions = tabulate_predictions(test, by_model).join(groups)
    predictions = predictions[predictions["group"] != ""].reset_index(drop=True)
    tests = pd.DataFrame(_compare_groups(predictions, control))
    if tests.empty:
        raise TnflError("No stratum holds both the controls and another group. Use fewer --strata.")
    tests["q"] = tests.groupby(["comparison", "stratum"])["p"].transform(adjust_p_values)
    metrics = run.describe_settings() | config.model_dump()
    metrics |= {"control": control, "chosen": search.selected.name}
    summary = tests[tests["model"] == SELECTED_MODEL]
    summary = summary.drop(columns=["model", "comparison", "first_n", "second_n"])
    tables = {"tests": tests, "predictions": predictions.drop(columns="subject")}
    return run.save_findings(
        InterventionFindings(tables, summary, metrics, build_intervention_page)
    )


def compute_welch_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p value, or NaN if a group has one value or neither group varies."""
    if min(len(first), len(second)) < 2 or np.ptp(first) + np.ptp(second) < 1e-9:
        return np.nan
    with warnings.catch_warnings(action="ignore"):
        return float(stats.ttest_ind(first, second, equal_var=False).pvalue)


def _assign_groups(study: Dataset, config: InterventionConfig) -> tuple[pd.DataFrame, str]:
    """Return each row's stratum, group and subject, and the control in the data's spelling."""
    metadata = study.metadata
    cells = metadata[resolve_label(config.group)].astype(str)
    groups = cells.groupby(cells.str.casefold()).transform("first")
    controls = groups[groups.str.casefold() == config.control.casefold()]
    if controls.empty or groups[groups != ""].nunique() < 2:
        raise TnflError(
            f"In {config.study}, {config.group!r} must hold the control {config.control!r} and "
            f"another group. It holds {format_names(sorted(groups.unique()))}."
        )
    if metadata["age"].nunique() > MAX_DISTINCT_AGES:
        raise TnflError(
            f"{config.study} has more than {MAX_DISTINCT_AGES} ages, so groups cannot be compared "
            "at one age. Give each cohort its nominal age, or use `tnfl predict` and "
            "`tnfl associate`."
        )
    labels = dict.fromkeys(["tissue", "sex", *map(resolve_label, config.strata)])
    columns = [label for label in labels if label not in ("age", resolve_label(config.group))]
    rows = metadata.filter(columns).astype(str).to_numpy().tolist()
    strata = [", ".join(filter(None, row)) or "all" for row in rows]
    table = pd.DataFrame({"stratum": strata, "group": groups, "subject": metadata["subject_id"]})
    return table, controls.iloc[0]


def _compare_groups(predictions: pd.DataFrame, control: str) -> Iterator[dict[str, Any]]:
    """Test the controls' ages against each other, and each group against same-age controls."""
    keys = ["stratum", "model", "age", "group"]
    subject_means = predictions.groupby([*keys, "subject"], sort=False)["predicted_age"].mean()
    for (stratum, model), means in subject_means.groupby(keys[:2], sort=False):
        cells = {key: values.to_numpy() for key, values in means.groupby(keys[2:])}
        controls = [key for key in cells if key[1] == control]
        pairs = [("age", *pair) for pair in combinations(controls, 2)]
        pairs += [("treatment", a, b) for a in controls for b in cells if a[0] == b[0] and a != b]
        for comparison, first, second in pairs:
            yield {
                "comparison": comparison,
                "stratum": stratum,
                "model": model,
                "first": f"{first[1]} at {first[0]:g}",
                "second": f"{second[1]} at {second[0]:g}",
                "first_n": len(cells[first]),
                "second_n": len(cells[second]),
                "difference": cells[second].mean() - cells[first].mean(),
                "p": compute_welch_p_value(cells[first], cells[second]),
            }
