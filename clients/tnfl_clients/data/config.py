"""Options that assign a meaning to columns. Imports are light, since `tnfl --help` loads it."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tnfl_clients.io.options import ReadArguments, ReadOptions
from tnfl_strategies.protocol.base_config import CliOption, NameList, parse_pairs
from tnfl_strategies.protocol.errors import TnflError, format_names

Label = Literal["sample_id", "age", "center", "subject_id", "sex", "tissue", "split"]
InputValueType = Literal["as-given", "betas", "m-values", "percent", "counts", "tpm", "fpkm"]
_HEADER_FILLERS = str.maketrans("", "", " _-.")


class DataConfig(ReadOptions):
    """What a table's columns mean. `extra` names further labels, which a table may lack."""

    target: str = Field("age", description="Column to predict.")
    unit: str = Field("", description="Unit of the target. Default for age: years.")
    labels: Annotated[
        dict[Label, str], BeforeValidator(parse_pairs), CliOption("--label", "LABEL=COLUMN")
    ] = Field(default_factory=dict, description="Column that holds a label: center=hospital.")
    ignore: NameList = Field((), description="Feature or label columns to exclude.")
    keep: NameList = Field((), description="Columns for which a suspicion is overruled.")
    value_type: InputValueType | None = Field(
        None, description="What the values are. Default: inferred for each sample."
    )
    genes: Annotated[str, BeforeValidator(os.fspath), CliOption(metavar="PATH")] = Field(
        "", description="Feature annotation table: symbols, lengths, orthologs, regions."
    )
    orthologs: bool = Field(False, description="Use only genes that have an ortholog in --genes.")
    extra: NameList = ()

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if conflicts := {*map(str.casefold, self.ignore)} & {*map(str.casefold, self.keep)}:
            raise TnflError(f"{format_names(sorted(conflicts))} cannot be both ignored and kept.")
        if self.orthologs and not self.genes:
            raise TnflError("--orthologs needs the table that lists them, as --genes.")
        return self

    def is_kept(self, *names: str) -> bool:
        """Return whether `keep` has one of `names`, ignoring case and punctuation."""
        return any(
            name.casefold().translate(_HEADER_FILLERS) == item.casefold().translate(_HEADER_FILLERS)
            for item in self.keep
            for name in names
        )

    @property
    def predicts_age(self) -> bool:
        return self.target.casefold() == "age"

    @property
    def target_unit(self) -> str:
        return self.unit or ("years" if self.predicts_age else "")


class DataArguments(ReadArguments, total=False):
    """Keyword arguments that correspond to the fields of `DataConfig`."""

    target: str | None
    unit: str | None
    labels: Mapping[str, str] | Sequence[str] | None
    ignore: Sequence[str] | None
    keep: Sequence[str] | None
    value_type: InputValueType | None
    genes: str | os.PathLike[str] | None
    orthologs: bool
