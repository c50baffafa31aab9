"""The contract of a file reader."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tnfl_clients.io.files import DataFile
from tnfl_clients.io.options import ReadOptions

FEATURE_HEADER = re.compile(
    r"idref|(probe|cpg|gene|feature|protein|target|ilmn|seq|analyte|assay|marker|taxon|ensembl"
    r"|transcript|pgprotein|ensemblgene)s?(id|name|symbol|site|group)?s?|symbol|compositeelementref"
)
"""Matches the normalized header of a column of feature names."""
FEATURE_ID = re.compile(r"cg\d{8}|ch\.\w+\.\d+|ENS[A-Z]*[GT]\d{11}|OID\d{5}|ILMN_\d+")


@dataclass(frozen=True)
class ReadRequest:
    """What the caller knows about a file.

    Attributes
    ----------
    is_label
        Whether a header names sample metadata. Such columns stay text, so the id 007 is kept.
    sheet_cells
        All cells of the sample sheet, if there is one.
    known_features
        The features of the clock, if there is one.
    expects_assay
        The file has measurements. Otherwise it describes samples, features or centers.
    file
        The file that is being read, or None for data in memory.
    """

    options: ReadOptions
    is_label: Callable[[str], bool]
    sheet_cells: Collection[str] = ()
    known_features: Collection[str] = ()
    expects_assay: bool = False
    file: DataFile | None = None

    def is_feature_id(self, name: str) -> bool:
        """Whether `name` is a feature of the clock, or a probe, gene or assay id."""
        return bool(FEATURE_ID.match(name)) or name in self.known_features


@dataclass(frozen=True)
class Reader[Input]:
    """One step of `DataFile` -> `Grid` -> `TableReader` -> `AssayReader`. It may skip stages.

    The reader applies to an instance of `input_type` that `matches`, and to a `DataFile` only if
    that has one of the `suffixes`.
    """

    input_type: type[Input]
    open: Callable[[Input, ReadRequest], Any]
    suffixes: tuple[str, ...] = ()
    matches: Callable[[Input], bool] = lambda source: True

    def accepts(self, source: Any) -> bool:
        """Whether this reader applies to `source`."""
        if not isinstance(source, self.input_type):
            return False
        return source.suffix in self.suffixes if self.suffixes else self.matches(source)  # type: ignore[attr-defined]
