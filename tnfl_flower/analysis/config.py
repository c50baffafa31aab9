"""Options of `tnfl explain` and `tnfl associate`. Imports are light: `tnfl --help` loads it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tnfl_strategies.protocol.base_config import BaseConfig, CliOption, NameList, parse_paths
from tnfl_strategies.protocol.errors import TnflError

Measure = Literal["age", "routing"]
"""The predicted target, or the routing weight of the expert that increases most with it."""

MAX_CANDIDATES = 100


class ExplanationConfig(BaseConfig):
    """Options of an explanation."""

    by: Measure = Field(
        "age", description="Rank by influence on the prediction, or on the age-increasing expert."
    )
    top: int | None = Field(
        None, ge=2, le=1000, description="Number of top features. Default: a quarter, up to 100."
    )
    young: float | None = Field(
        None, description="Maximum age of the young subgroup. Default: the youngest third."
    )
    all_rows: bool = Field(False, description="Use all rows, not only a split column's test rows.")

    def get_top_count(self, feature_count: int) -> int:
        """Return the number of top features.

        If most features were selected, no gene set could be enriched and all would recur.
        """
        return min(self.top or max(min(MAX_CANDIDATES, feature_count // 4), 2), feature_count)

    @property
    def candidate_count(self) -> int:
        """The number of features among which pairs and groups are searched."""
        return min(self.top or MAX_CANDIDATES, MAX_CANDIDATES)


class AnnotationConfig(BaseConfig):
    """Paths of annotation files."""

    genes: Path | None = Field(None, description="Feature annotation table: symbols, regions.")
    gene_sets: Annotated[
        tuple[Path, ...], BeforeValidator(parse_paths), CliOption(metavar="PATH")
    ] = Field((), description="A GMT file, a table of terms and genes, or a gene list. Repeatable.")
    string: Path | None = Field(None, description="STRING edges with their scores.")
    string_names: Path | None = Field(
        None, description="STRING's protein.info file, if the edges connect protein ids."
    )

    @model_validator(mode="after")
    def _validate_string_names(self) -> Self:
        if self.string_names and not self.string:
            raise TnflError("--string-names requires --string.")
        return self


class AssociationConfig(BaseConfig):
    """The outcome model of an association."""

    outcome: str = Field(
        min_length=1, description="A numeric, binary or categorical column, or an event column."
    )
    time: str = Field("", description="Column of times to the event or to censoring.")
    event: str = Field(
        "", coerce_numbers_to_str=True, description="The outcome's value that is the event."
    )
    covariates: NameList = Field((), description="Columns to adjust for, in addition to age.")
    reference: str = Field(
        "", coerce_numbers_to_str=True, description="Compare each outcome group with this group."
    )
    within_subject: bool = Field(
        False, description="Estimate the change in acceleration between a subject's samples."
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.reference and (self.event or self.time):
            raise TnflError("--reference cannot be combined with --event or --time.")
        if self.within_subject and self.time:
            raise TnflError("--within-subject cannot be combined with --time.")
        return self
