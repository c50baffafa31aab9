"""AnnData files and objects: a matrix holds the values, and `obs` the sample metadata."""

import warnings
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tnfl_clients.io.assay import AssayReader, Block
from tnfl_clients.io.files import DataFile, translate_read_errors, validate_shape
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import BLOCK_VALUE_COUNT, UNNAMED_PREFIX, open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError, format_names


@runtime_checkable
class AnnDataLike(Protocol):
    """An `anndata.AnnData`, recognized without the slow import of anndata."""

    @property
    def obs_names(self) -> Any: ...

    @property
    def var_names(self) -> Any: ...


def open_h5ad(file: DataFile, request: ReadRequest) -> AssayReader:
    """Open an .h5ad file. A dense `X` stays on disk."""
    import anndata

    # anndata warns about each part of an older layout that it converts.
    with translate_read_errors(file.name), warnings.catch_warnings(action="ignore"):
        source = file.get_seekable_source()
        return open_anndata(
            anndata.read_h5ad(source, "r" if source is file.path else None), request
        )


def open_anndata(data: Any, request: ReadRequest) -> AssayReader:
    """Return the assay of the matrix that `--layer` names, by default `X`."""
    name, options = request.file.name if request.file else "the AnnData object", request.options
    is_stored = not data.isbacked or "X" in data.file
    layers = {"X": data.X if is_stored else None, "raw": data.raw and data.raw.X}
    layers |= {key: values for key, values in data.layers.items() if key}
    layers = {key: values for key, values in layers.items() if values is not None}
    layer = options.layer or (next(iter(layers)) if len(layers) == 1 else "X")
    if layer not in layers:
        raise TnflError(
            f"{name} has no matrix {layer!r}. --layer accepts {format_names(layers, 20)}."
        )
    values = layers[layer]
    var = data.raw.var if layer == "raw" and layer not in data.layers else data.var
    if options.feature_column and options.feature_column not in var:
        raise TnflError(
            f"{name} has no column {options.feature_column!r} in `var`. --feature-column accepts "
            f"{format_names(var.columns, 20)}."
        )
    features = to_text(var.get(options.feature_column, var.index.to_series())).tolist()
    validate_shape(name, data.n_obs, len(features))
    # anndata cannot slice a sparse matrix on disk with every version of SciPy.
    values = values.to_memory() if hasattr(values, "to_memory") else values
    values = values.tocsr() if hasattr(values, "tocsr") else values

    def iter_blocks(feature_indices: np.ndarray) -> Iterator[Block]:
        step = max(1, 4 * BLOCK_VALUE_COUNT // max(1, len(features)))
        for start in range(0, data.n_obs, step):
            with translate_read_errors(name), np.errstate(over="ignore"):
                rows = values[start : start + step][:, feature_indices]
                dense = np.array(rows.toarray() if hasattr(rows, "toarray") else rows, np.float32)
            yield feature_indices, start + np.arange(len(dense)), dense.T

    metadata = open_frame(name, data.obs.reset_index(names=f"{UNNAMED_PREFIX}0"))
    assay = AssayReader("AnnData", metadata, features, iter_blocks)
    if not options.layer:
        assay.inferred["layer"] = layer
        if others := [key for key in layers if key != layer]:
            message = f"The values of {name} are from X. --layer accepts {format_names(others)}."
            assay.notes.append(TnflError(message))
    return assay


FILE_READER = Reader(DataFile, open_h5ad, (".h5ad",))
OBJECT_READER = Reader(AnnDataLike, open_anndata)  # type: ignore[type-abstract]
