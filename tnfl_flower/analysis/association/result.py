"""The result of an association, and its file `association.json`."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tnfl_clients.association import MAX_LOG_RATIO, RegressionType
from tnfl_clients.data.units import DAYS_PER_UNIT
from tnfl_flower.analysis.association.outcomes import ModelDescription
from tnfl_flower.analysis.config import AssociationConfig
from tnfl_strategies.aggregation.meta_analysis import Estimate, MetaAnalysisResult, pool_estimates
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.versioning import check_format_version

FORMAT_VERSION = 2
FILES = ("association.csv", "forest.svg", "association.json", "association.html")
JSON_FILE = FILES[2]
MEASURES: dict[RegressionType, str] = {
    "linear": "difference",
    "logistic": "odds ratio",
    "cox": "hazard ratio",
    "change": "within-subject change",
}


class Contrast(BaseModel):
    """One outcome's estimates by center. `withheld` has the reason for each suppressed one."""

    centers: dict[str, Estimate] = {}
    withheld: dict[str, str] = {}

    @cached_property
    def combined(self) -> MetaAnalysisResult:
        """The meta-analysis of `centers`."""
        return pool_estimates([*self.centers.values()])


class _StoredAssociation(Contrast):
    """The keys of `association.json` that are read. The defaults apply to format 1."""

    model: RegressionType
    unit: str
    target: str = ""
    clock: str = ""
    adjusted_for: tuple[str, ...] | None = None
    groups: dict[str, Contrast] = {}


@dataclass(frozen=True, repr=False)
class AssociationEstimates:
    """The association of age acceleration with an outcome.

    Attributes
    ----------
    contrasts : dict of str to Contrast
        One for each group that is compared with `reference`, or a single one under "".
    centers, withheld, combined
        Those of the first contrast.
    """

    config: AssociationConfig
    description: ModelDescription
    contrasts: dict[str, Contrast]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read `association.json`, or the one in the directory `path`."""
        try:
            values = json.loads((path / JSON_FILE if path.is_dir() else path).read_bytes())
            check_format_version(path, values.get("format", 1), FORMAT_VERSION)
            stored = _StoredAssociation.model_validate(values)
        except OSError, ValueError, TypeError, AttributeError:
            raise TnflError(f"{path} is not a result of `tnfl associate`.") from None
        contrasts = stored.groups or {
            "": Contrast(centers=stored.centers, withheld=stored.withheld)
        }
        if not all(contrast.centers for contrast in contrasts.values()):
            raise TnflError(f"{path} has no estimate.")
        config = AssociationConfig.from_options(values)
        target = stored.target or ("age" if stored.unit in ("", *DAYS_PER_UNIT) else "target")
        adjusted_for = stored.adjusted_for
        if adjusted_for is None:
            adjusted_for = target, *(name for name in config.covariates if name.casefold() != "age")
        description = stored.model, target, stored.unit, stored.clock, adjusted_for
        return cls(config, ModelDescription(*description), contrasts)

    @property
    def model(self) -> RegressionType:
        """The type of regression."""
        return self.description.model

    @property
    def is_ratio(self) -> bool:
        """Whether an effect is the exponential of a coefficient."""
        return self.model in ("logistic", "cox")

    @property
    def centers(self) -> dict[str, Estimate]:
        """Each center's estimate."""
        return next(iter(self.contrasts.values())).centers

    @property
    def withheld(self) -> dict[str, str]:
        """The reason for each center without an estimate."""
        return next(iter(self.contrasts.values())).withheld

    @property
    def combined(self) -> MetaAnalysisResult:
        """The meta-analysis of `centers`."""
        return next(iter(self.contrasts.values())).combined

    @property
    def effect_label(self) -> str:
        """What an effect measures, with its unit."""
        _, target, unit, *_ = self.description
        if self.model == "change":
            return f"Within-subject change in {target} acceleration" + f" ({unit})" * bool(unit)
        step = unit.removesuffix("s") if unit in DAYS_PER_UNIT else unit or "unit"
        return f"{MEASURES[self.model].capitalize()} for one {step} of {target} acceleration"

    @property
    def table(self) -> pd.DataFrame:
        """For each contrast, a row for each center and for the two pooled estimates."""
        table = pd.concat(map(self.build_contrast_table, self.contrasts), ignore_index=True)
        return table.dropna(axis=1, how="all")

    def build_contrast_table(self, group: str) -> pd.DataFrame:
        """Return the rows of one contrast. All `effect_per_sd` use the pooled SD."""
        contrast = self.contrasts[group]
        fixed, random = contrast.combined.fixed, contrast.combined.random
        estimates = [
            *contrast.centers.items(),
            ("(fixed effect)", fixed),
            ("(random effects)", random),
        ]
        records = []
        for center, estimate in estimates:
            details = estimate.model_dump()
            record: dict[str, Any] = {"group": group or None, "center": center}
            record |= {
                k: details.pop(k) for k in ("people", "events", "coefficient", "standard_error")
            }
            record |= self._compute_effects("effect", estimate, 1) | {"p": estimate.p}
            if fixed.acceleration_sd:
                record |= self._compute_effects("effect_per_sd", estimate, fixed.acceleration_sd)
            records.append(record | details)
        return pd.DataFrame(records).dropna(axis=1, how="all")

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `association.json`."""
        groups = {}
        for group, contrast in self.contrasts.items():
            random = self.build_contrast_table(group).drop(columns="center")[-1:].dropna(axis=1)
            heterogeneity = {
                k: getattr(contrast.combined, k) for k in ("q", "tau_squared", "i_squared")
            }
            groups[group] = {"events": None} | random.to_dict("records")[0] | heterogeneity
            groups[group] |= contrast.model_dump()
        return {
            "format": FORMAT_VERSION,
            **self.config.model_dump(),
            **self.description._asdict(),
            "measure": MEASURES[self.model],
            **groups.get("", {"groups": groups}),
        }

    def format_contrast(self, group: str) -> str:
        """Return the name of the comparison for `group`."""
        config = self.config
        if group:
            return f"{config.outcome}: {group} against {config.reference}"
        return f"{config.outcome} = {config.event}" if config.event else config.outcome

    def summary(self) -> str:
        """Return the random-effects estimates and the suppressed centers as text."""
        lines = []
        for group, contrast in self.contrasts.items():
            row = self.build_contrast_table(group).iloc[-1]
            lines += [self.format_contrast(group)] * bool(group)
            lines += [f"No estimate at {name}: {text}." for name, text in contrast.withheld.items()]
            lines.append(
                f"{self.effect_label}: {row['effect']:.4g} (95% interval {row['effect_lower']:.4g} "
                f"to {row['effect_upper']:.4g}), from {row['people']} people at "
                f"{len(contrast.centers)} center(s)."
            )
        adjusted_for = ", ".join(self.description.adjusted_for)
        return "\n".join(lines + [f"Adjusted for {adjusted_for}."] * bool(adjusted_for))

    __repr__ = summary

    def _compute_effects(self, name: str, estimate: Estimate, scale: float) -> dict[str, float]:
        values = scale * (estimate.coefficient + estimate.margin * np.array([0, -1, 1]))
        effects = np.exp(values.clip(max=MAX_LOG_RATIO)) if self.is_ratio else values
        return dict(zip((name, f"{name}_lower", f"{name}_upper"), effects.tolist(), strict=True))
