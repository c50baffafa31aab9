"""Conversion between payloads and Flower records."""

import json
from typing import cast

from flwr.app import ConfigRecord, RecordDict
from pydantic import ValidationError

from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import Payload

REJECTED_ERROR_CODE = 100
"""Flower error code of a reply whose reason is the public message of a site's `TnflError`."""


def serialize_payload(payload: Payload | RecordDict) -> RecordDict:
    """Return `payload` as message content. A `RecordDict` is returned unchanged."""
    if isinstance(payload, RecordDict):
        return payload
    # Fields of type bytes hold megabytes of ciphertext, so they are stored outside the JSON.
    blobs = {name: value for name, value in payload if isinstance(value, bytes)}
    text = payload.model_dump_json(exclude=set(blobs))
    return RecordDict({"payload": ConfigRecord({"json": text, **blobs})})


def deserialize_payload[P: Payload | RecordDict](payload_type: type[P], content: RecordDict) -> P:
    """Invert `serialize_payload`. Raise `TnflError` unless `content` is a valid `payload_type`."""
    if isinstance(content, payload_type):
        return content
    try:
        blobs = dict(content.config_records["payload"])
        return cast(P, payload_type(**json.loads(str(blobs.pop("json"))) | blobs))
    except KeyError, TypeError, json.JSONDecodeError, ValidationError:
        raise TnflError(f"The message is not a valid {payload_type.__name__}.") from None
