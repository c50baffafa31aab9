"""Format 1 of `runs.jsonl`. Frozen: users' files have these keys.

The first line is a header with the settings. Each further line is one finished run.
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tnfl_flower.experiments.trial import TrialKey, TrialResult
from tnfl_strategies.protocol.versioning import check_format_version

FILENAME, VERSION = "runs.jsonl", 1
_KEY_FIELDS = {
    "scenario": "scenario",
    "arm": "spec",
    "routes": "routes",
    "route": "route",
    "density": "density",
    "new_site": "new_site",
}
"""Stored name to `TrialKey` field."""


def encode_header(package_version: str, settings: Mapping[str, Any]) -> bytes:
    """Return the header line."""
    return _encode_line({"format": VERSION, "tnfl": package_version, **settings})


def decode_header(line: bytes, source: object) -> tuple[str, dict[str, Any]]:
    """Return the package version and the settings in the header `line` of the file `source`."""
    header = json.loads(line)
    check_format_version(source, header.pop("format"), VERSION)
    # Releases before `max_auc` had no limit.
    return header.pop("tnfl"), {"max_auc": 1.0} | header


def encode_trial(key: TrialKey, result: TrialResult) -> bytes:
    """Return the line of one finished run."""
    values = result.values.astype(object)
    values[np.isnan(result.values)] = None
    stored_key = {name: getattr(key, field) for name, field in _KEY_FIELDS.items()}
    clock = base64.b64encode(result.clock).decode()
    return _encode_line({"job": stored_key, "values": values.tolist(), "clock": clock})


def decode_trial(line: bytes) -> tuple[TrialKey, TrialResult]:
    """Invert `encode_trial`."""
    record = json.loads(line)
    key = TrialKey(**{field: record["job"][name] for name, field in _KEY_FIELDS.items()})
    return key, TrialResult(np.array(record["values"], float), base64.b64decode(record["clock"]))


def _encode_line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"
