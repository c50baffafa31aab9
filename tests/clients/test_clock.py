"""The clock file: migration of format 1, the checksum, and the signed parts."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import PROJECT_DIRECTORY
from tnfl_clients import clock as clock_module
from tnfl_clients.clock import ClockModel, extract_released_parts
from tnfl_clients.data.dataset import Dataset
from tnfl_clients.preprocessing.schema import Schema
from tnfl_clients.serialization import deserialize_arrays, read_header, serialize_arrays
from tnfl_strategies.protocol.errors import TnflError

FIXTURES = PROJECT_DIRECTORY / "tests/fixtures/format-1"
CLOCK_NAMES = ["dann", "default", "local", "mlp", "paper", "transformer", "xgboost"]


class ExtendedSchema(Schema):
    added_later: int | None = None


def read_clock(name="default", version=1):
    data = (FIXTURES / f"clocks/{name}.safetensors").read_bytes()
    return data if version == 1 else ClockModel.from_bytes(data).to_bytes()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", CLOCK_NAMES)
def test_clock_reproduces_predictions_of_first_release(name, version):
    frame = pd.read_csv(FIXTURES / "data.csv")[::15]
    expected = pd.read_csv(FIXTURES / "ages.csv").query("clock == @name")
    values = frame.filter(like="protein_")
    dataset = Dataset(frame, list(values), values.to_numpy(np.float32, copy=True))
    data = read_clock(name, version)
    clock = ClockModel.from_bytes(data)
    predicted = clock.predict(dataset)
    assert json.loads(read_header(data))["format"] == version
    actual = np.column_stack([predicted, *clock.compute_interval(predicted)])
    np.testing.assert_allclose(actual, expected[["predicted_age", "lower", "upper"]], atol=1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_zeroed_weights_are_rejected(version):
    data = read_clock(version=version)
    arrays = {
        name: np.zeros_like(array) if name.startswith(("model.", "network.")) else array
        for name, array in deserialize_arrays(data).items()
    }
    with pytest.raises(TnflError, match="corrupt"):
        ClockModel.from_bytes(serialize_arrays(arrays, read_header(data)))


def test_checksum_covers_header_and_every_array():
    data = read_clock(version=2)
    arrays, header = deserialize_arrays(data), read_header(data)
    modified = [serialize_arrays(arrays, header.replace("56.75", "57.75"))]
    for name, array in arrays.items():
        modified.append(serialize_arrays(arrays | {name: (array == 0).astype(array.dtype)}, header))
    for corrupt in modified:
        with pytest.raises(TnflError, match="checksum does not match"):
            ClockModel.from_bytes(corrupt)


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        ('{"format":3}', "needs a newer tnfl"),
        ('{"format":2}', "not a clock"),
        ('{"format":1,"data":3}', "not a clock"),
        ('{"format":"x"}', "not a clock"),
        ("[]", "not a clock"),
    ],
)
@pytest.mark.parametrize("parse", [ClockModel.from_bytes, extract_released_parts])
def test_invalid_header_is_rejected(parse, header, expected_message):
    with pytest.raises(TnflError, match=expected_message):
        parse(serialize_arrays({}, header))


def test_format_1_parts_match_signed_receipts_after_schema_change(monkeypatch):
    monkeypatch.setattr(clock_module, "Schema", ExtendedSchema)
    (path,) = FIXTURES.glob("site-2/results/*/clock.safetensors")
    parts, record = extract_released_parts(path.read_bytes()), path.with_name("route.json")
    for part in (parts.preprocessor, parts.weights):
        assert f'"sent": "{hashlib.sha256(part).hexdigest()}"' in record.read_text()


def test_format_2_parts_match_released_bytes_after_schema_change(monkeypatch):
    clock = ClockModel.from_bytes(read_clock())
    expected = clock.preprocessor.to_bytes(), serialize_arrays(clock.models[""].get_state())
    data = clock.to_bytes()
    monkeypatch.setattr(clock_module, "Schema", ExtendedSchema)
    assert extract_released_parts(data)[:2] == expected
    assert extract_released_parts(read_clock("local", 2)).weights == b""


def test_format_1_schema_cannot_be_shadowed_by_duplicate_key():
    data = read_clock()
    header = read_header(data)
    shadow = json.dumps(json.loads(header)["data"] | {"age_mean": 0})
    forged = serialize_arrays(deserialize_arrays(data), f'{header[:-1]},"data":{shadow}}}')
    with pytest.raises(TnflError, match="corrupt"):
        extract_released_parts(forged)


def test_fingerprint_depends_on_weights_but_not_format_or_intervals():
    clock = ClockModel.from_bytes(read_clock())
    resaved = ClockModel.from_bytes(clock.with_intervals(None).to_bytes())
    assert clock.fingerprint == resaved.fingerprint
    assert clock.fingerprint != ClockModel.from_bytes(read_clock("mlp")).fingerprint
