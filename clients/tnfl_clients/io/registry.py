"""The registry of readers, and the entry points that apply them."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from tnfl_clients.io.assay import AssayReader
from tnfl_clients.io.delimited import TEXT_READER
from tnfl_clients.io.files import COMPRESSION_SUFFIX, DataFile
from tnfl_clients.io.formats import (
    archive,
    arrow,
    gct,
    geo,
    h5ad,
    nightingale,
    olink,
    quantification,
    r_data,
    somascan,
    statistical,
    uk_biobank,
    workbook,
)
from tnfl_clients.io.grid import GRID_READER
from tnfl_clients.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from tnfl_clients.io.orientation import open_plain_table
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import TableReader, open_frame
from tnfl_strategies.protocol.errors import TnflError

type InMemoryData = pd.DataFrame | h5ad.AnnDataLike
type DataSource = str | os.PathLike[str] | InMemoryData | Mapping[str, InMemoryData]

READERS: tuple[Reader[Any], ...] = (
    # Containers, selected by suffix or type.
    TEXT_READER,
    workbook.READER,
    arrow.PARQUET_READER,
    arrow.FEATHER_READER,
    r_data.READER,
    statistical.READER,
    somascan.READER,
    h5ad.FILE_READER,
    h5ad.OBJECT_READER,
    # Layouts that do not start with one header row.
    geo.READER,
    gct.READER,
    olink.WIDE_READER,
    nightingale.READER,
    quantification.READER,
    GRID_READER,
    # Layouts with one row for each measurement.
    olink.LONG_READER,
    uk_biobank.READER,
)
"""Each reader that accepts the output of the previous ones is applied, in this order."""
SUFFIXES = tuple(suffix for reader in READERS for suffix in reader.suffixes)
UNSUPPORTED_DATA_SUFFIXES = (".7z", ".tar", ".tgz", ".sas7bdat", ".h5", ".loom", ".pkl", ".dat")


def list_data_files(data: DataSource) -> dict[str | None, DataSource]:
    """Return each center's source by the center's name, or the only source under None."""
    if isinstance(data, Mapping):
        if not data:
            raise TnflError("The dict of tables is empty.")
        return {normalize("NFC", str(center)): table for center, table in data.items()}
    if not isinstance(data, str | os.PathLike):
        return {None: data}
    path = Path(data)
    if not path.exists():
        raise TnflError(f"There is no file or directory {path}.")
    if not path.is_dir():
        return {None: path}
    if sample_files := quantification.list_sample_files(path):
        tables = [file for file in path.glob("[!.]*") if get_supported_suffix(file)]
        # One other table may be the sample sheet. More of them are the files of centers.
        others = [x for x in tables if not quantification.SAMPLE_FILE_NAME.fullmatch(x.name)]
        if len(others) <= 1 < len(sample_files) or not tables:
            return {None: path}
    files: dict[str | None, DataSource] = {}
    for file in map(DataFile, sorted(path.iterdir())):
        # Excel keeps a lock file named ~$... beside each open workbook.
        if file.name.startswith((".", "~$")):
            continue
        if get_supported_suffix(file.path):
            if (center := normalize("NFC", file.stem)) in files:
                raise TnflError(f"{path} holds several files for center {center!r}.")
            files[center] = file.path
        elif file.suffix in UNSUPPORTED_DATA_SUFFIXES or COMPRESSION_SUFFIX.search(file.name):
            raise _build_suffix_error(str(file.path))
    if not files:
        raise TnflError(f"{path} holds no data file with a suffix in {', '.join(SUFFIXES)}.")
    return files


def open_assay(
    data: DataSource,
    is_label: Callable[[str], bool],
    samples: Collection[str] = (),
    known: Collection[str] = (),
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> AssayReader:
    """Open a source of measurements.

    Parameters
    ----------
    data
        A file, a directory of per-sample quantification files, a DataFrame or an AnnData object.
    is_label
        Whether a header names sample metadata.
    samples, known
        The cells of the sample sheet and the features of the clock, as evidence of the orientation.
    options
        Parsing options. Those that are unset are inferred.
    """
    request = ReadRequest(options, is_label, samples, frozenset(known), expects_assay=True)
    if isinstance(data, str | os.PathLike) and Path(data).is_dir():
        return quantification.merge_sample_files(
            Path(data), lambda path: open_assay(path, is_label, samples, known, options)
        )
    source, request = _apply_readers(data, request)
    return source if isinstance(source, AssayReader) else open_plain_table(source, request)


def open_table(
    data: DataSource,
    is_label: Callable[[str], bool] = lambda name: True,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> TableReader:
    """Open a table about samples, features or centers. Label columns stay text, as in '007'."""
    source, _ = _apply_readers(data, ReadRequest(options, is_label))
    return source.sample_metadata if isinstance(source, AssayReader) else source


def get_supported_suffix(path: Path) -> str:
    """Return the suffix of the format of `path`, or "" if no reader supports it."""
    suffix = DataFile(path).suffix
    return suffix if suffix in (*SUFFIXES, archive.SUFFIX) else ""


def _apply_readers(
    data: DataSource, request: ReadRequest
) -> tuple[TableReader | AssayReader, ReadRequest]:
    source: Any = data
    if isinstance(data, pd.DataFrame):
        source = replace(open_frame("the table", data.infer_objects()), is_typed=True)
    elif isinstance(data, str | os.PathLike):
        if not Path(data).exists():
            raise TnflError(f"There is no file {data}.")
        source = DataFile(Path(data))
        if source.suffix == archive.SUFFIX:
            source, request = archive.select_member(source, SUFFIXES, request)
        request = replace(request, file=source)
    for reader in READERS:
        if reader.accepts(source):
            source = reader.open(source, request)
    if isinstance(source, DataFile):
        raise _build_suffix_error(source.name)
    if not isinstance(source, TableReader | AssayReader):
        raise TnflError(f"Expected a path, a DataFrame or AnnData, got {type(data).__name__}.")
    if isinstance(source, TableReader) and not source.columns:
        raise TnflError(f"There are no columns in {source.name}.")
    return source, request


def _build_suffix_error(name: str) -> TnflError:
    return TnflError(
        f"{name} does not have a supported suffix. Convert it to CSV or Parquet, or rename it if "
        f"it has one of these formats: {', '.join(SUFFIXES)}, {archive.SUFFIX}."
    )
