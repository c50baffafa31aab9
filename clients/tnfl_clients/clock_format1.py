"""Clock format 1, written by release 0.1.0.

The stored spellings on the left of each mapping are frozen. When a live name changes, update the
right side.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tnfl_clients.serialization import Arrays, add_prefix, select_prefix

PREPROCESSOR_PREFIX, MODEL_PREFIX = "preparation", "network"
_HEADER_START = '{"format":1,"data":'
_SCHEMA_FIELDS = {
    "surveyed": "candidate_feature_count",
    "kind": "value_type",
    "people": "subject_count",
    "age_range": "target_range",
    "age_mean": "target_mean",
    "age_sd": "target_sd",
    "age_marks": "target_knots",
    "limit": "clip_threshold",
}
_INTERVAL_FIELDS = {"calibration_people": "calibration_subject_count"}
_STATE_KEYS: dict[str, dict[str, str]] = {
    "agemoe": {
        "encoder.expand.weight": "encoder.linear1.weight",
        "encoder.expand.bias": "encoder.linear1.bias",
        "encoder.contract.weight": "encoder.linear2.weight",
        "encoder.contract.bias": "encoder.linear2.bias",
        "skip_weight": "linear_weight",
        "skip_bias": "linear_bias",
        "gain": "residual_scale",
    },
    "mlp": {
        "first.weight": "input_layer.weight",
        "first.bias": "input_layer.bias",
        "rest.1.weight": "head.1.weight",
        "rest.1.bias": "head.1.bias",
        "rest.3.weight": "head.3.weight",
        "rest.3.bias": "head.3.bias",
    },
}
"""For each backbone, the state-dict keys that have been renamed."""


def extract_schema_json(header_json: str) -> str:
    """Return the schema's JSON text exactly as it is stored, which is what the last site signed."""
    text = header_json.removeprefix(_HEADER_START)
    schema, end = json.JSONDecoder().raw_decode(text)
    if schema != json.loads(header_json)["data"]:
        raise ValueError("The header has more than one schema.")
    return text[:end]


def migrate(header_json: str, arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Return the header fields and the arrays of a format-1 clock under their live names."""
    stored = json.loads(header_json)
    header = {
        "format": 1,
        "input_schema": json.dumps(_rename_keys(stored["data"], _SCHEMA_FIELDS)),
        "architecture": stored["architecture"],
        "model_keys": stored["networks"],
        "intervals": stored["intervals"] and _rename_keys(stored["intervals"], _INTERVAL_FIELDS),
        "provenance": stored["provenance"],
    }
    migrated = add_prefix("preprocessor", select_prefix(PREPROCESSOR_PREFIX, arrays))
    state_keys = _STATE_KEYS.get(stored["architecture"]["backbone"], {})
    for index in range(len(stored["networks"])):
        state = select_prefix(f"{MODEL_PREFIX}.{index}", arrays)
        # Format 1 has no checksum, so this is the only corruption of weights that is detectable.
        if not any(map(np.any, state.values())):
            raise ValueError("All weights are zero.")
        migrated |= add_prefix(f"model.{index}", _rename_keys(state, state_keys))
    return header, migrated


def _rename_keys[T](values: Mapping[str, T], live_names: Mapping[str, str]) -> dict[str, T]:
    return {live_names.get(name, name): value for name, value in values.items()}
