"""A trained clock and its file format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError

from tnfl_clients import clock_format1
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.io.table import BLOCK_VALUE_COUNT
from tnfl_clients.models.backbone import Backbone, Model
from tnfl_clients.models.registry import create_model
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.serialization import (
    Arrays,
    add_prefix,
    compute_checksum,
    convert_to_arrays,
    deserialize_arrays,
    read_header,
    select_prefix,
    serialize_arrays,
)
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.hyperparameters import ModelConfig
from tnfl_strategies.protocol.messages import IntervalTable
from tnfl_strategies.protocol.versioning import check_format_version

__all__ = ["GLOBAL_MODEL_KEY", "ClockModel", "create_model", "extract_released_parts", "load_model"]

FORMAT = 2
GLOBAL_MODEL_KEY = ""


class _Header(BaseModel):
    """`input_schema` is the JSON text of a `Schema`, so that the signed bytes are stored as is."""

    format: int
    input_schema: str
    architecture: ModelConfig
    model_keys: list[str]
    intervals: IntervalTable | None
    provenance: dict[str, Any]


def load_model(
    preprocessor: Preprocessor, config: ModelConfig, state: Mapping[str, np.ndarray | torch.Tensor]
) -> Backbone:
    """Return the model with the weights `state`, without advancing torch's random generator."""
    with torch.random.fork_rng([]):
        model = create_model(preprocessor, config)
    model.set_state(state)
    return model


@dataclass(frozen=True)
class ClockModel:
    """A preprocessor, its models and their prediction intervals.

    `models` has one entry under `GLOBAL_MODEL_KEY`, or one for each center if the method is
    `local`.
    """

    preprocessor: Preprocessor
    architecture: ModelConfig
    models: Mapping[str, Model]
    intervals: IntervalTable | None
    provenance: dict[str, Any]

    def with_intervals(self, intervals: IntervalTable | None) -> Self:
        return replace(self, intervals=intervals)

    def predict(self, dataset: Dataset, dtype: torch.dtype = torch.float32) -> np.ndarray:
        """Return one prediction for each row.

        float32 is faster. In float64, a prediction does not depend on the other rows of its batch.
        """
        predicted = np.empty(len(dataset))
        for rows in self.list_row_blocks(len(dataset)):
            block = dataset[rows]
            inputs = self.preprocessor.transform(block).to(dtype)
            predicted[rows] = self.predict_from_inputs(inputs, block.get_metadata_column("center"))
        return predicted

    def list_row_blocks(self, row_count: int) -> list[slice]:
        """Return slices of rows that each hold at most `BLOCK_VALUE_COUNT` values."""
        step = max(1, BLOCK_VALUE_COUNT // len(self.preprocessor.schema.features))
        return [slice(start, start + step) for start in range(0, row_count, step)]

    def predict_from_inputs(self, inputs: torch.Tensor, centers: np.ndarray) -> np.ndarray:
        """Predict from transformed `inputs`. A row whose center has no model gets NaN."""
        predicted = np.full(len(inputs), np.nan)
        models = self.models if inputs.dtype == torch.float32 else self._float64_models
        for key, model in models.items():
            if (row_mask := (centers == key) | (key == GLOBAL_MODEL_KEY)).any():
                predicted[row_mask] = model.predict(inputs.numpy(force=True))[row_mask]
        return self.preprocessor.schema.clip_to_valid_range(predicted)

    def compute_interval(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds: NaN if no center had enough calibration subjects."""
        if (table := self.intervals) is None:
            return predicted * np.nan, predicted * np.nan
        lower = predicted - np.interp(predicted, table.predicted, table.below)
        upper = predicted + np.interp(predicted, table.predicted, table.above)
        return self.preprocessor.schema.clip_to_valid_range(lower), upper

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the features, scaling and weights, but not intervals or provenance."""
        checksum = compute_checksum(
            self._get_arrays(), "\n".join(self.preprocessor.schema.features)
        )
        return f"sha256:{checksum.hex()[:12]}"

    def to_bytes(self) -> bytes:
        header_json = _Header(
            format=FORMAT,
            input_schema=self.preprocessor.schema.model_dump_json(),
            architecture=self.architecture,
            model_keys=list(self.models),
            intervals=self.intervals,
            provenance=self.provenance,
        ).model_dump_json()
        arrays = self._get_arrays()
        checksum = np.frombuffer(compute_checksum(arrays, header_json), np.uint8)
        return serialize_arrays(arrays | {"checksum": checksum}, header_json)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with _translate_parse_errors():
            header, arrays = _parse_clock(data)
            schema = Schema.model_validate_json(header.input_schema)
            preprocessor = Preprocessor.from_arrays(schema, select_prefix("preprocessor", arrays))
            models = {
                key: load_model(
                    preprocessor, header.architecture, select_prefix(f"model.{index}", arrays)
                )
                for index, key in enumerate(header.model_keys)
            }
        return cls(preprocessor, header.architecture, models, header.intervals, header.provenance)

    @cached_property
    def _float64_models(self) -> dict[str, Model]:
        return {key: model.to_float64() for key, model in self.models.items()}

    def _get_arrays(self) -> Arrays:
        arrays = add_prefix("preprocessor", convert_to_arrays(self.preprocessor.tensors))
        for index, model in enumerate(self.models.values()):
            arrays |= add_prefix(f"model.{index}", model.get_state())
        return arrays


class ReleasedParts(NamedTuple):
    """The bytes that the last site signed. `weights` is empty unless there is one global model."""

    preprocessor: bytes
    weights: bytes
    architecture: ModelConfig


def extract_released_parts(data: bytes) -> ReleasedParts:
    """Return the signed parts of the clock file `data`, from its stored text and array names."""
    with _translate_parse_errors():
        header, _ = _parse_clock(data)
        schema_json, preprocessor_prefix, model_prefix = (
            header.input_schema,
            "preprocessor",
            "model",
        )
        if header.format == 1:
            schema_json = clock_format1.extract_schema_json(read_header(data))
            preprocessor_prefix = clock_format1.PREPROCESSOR_PREFIX
            model_prefix = clock_format1.MODEL_PREFIX
    arrays = deserialize_arrays(data)
    weights = serialize_arrays(select_prefix(f"{model_prefix}.0", arrays))
    return ReleasedParts(
        serialize_arrays(select_prefix(preprocessor_prefix, arrays), schema_json),
        weights if header.model_keys == [GLOBAL_MODEL_KEY] else b"",
        header.architecture,
    )


def _parse_clock(data: bytes) -> tuple[_Header, Arrays]:
    """Return the header and the arrays of a clock of any format, under their live names."""
    arrays, header_json = deserialize_arrays(data), read_header(data)
    fields = json.loads(header_json)
    check_format_version("The clock", fields["format"], FORMAT)
    if fields["format"] == 1:
        fields, arrays = clock_format1.migrate(header_json, arrays)
    elif arrays.pop("checksum").tobytes() != compute_checksum(arrays, header_json):
        raise TnflError("The clock is corrupt: its checksum does not match. Copy the file again.")
    return _Header.model_validate(fields), arrays


@contextmanager
def _translate_parse_errors() -> Iterator[None]:
    try:
        yield
    except SafetensorError, AttributeError, LookupError, RuntimeError, TypeError, ValueError:
        raise TnflError("The file is not a clock made by tnfl, or it is corrupt.") from None
