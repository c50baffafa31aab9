"""`verify` on the record of release 0.1.0, with one part changed at a time."""

import json
import shutil

import pytest

from tests.support.deployments import FORMAT_1_PLAN_ID, FORMAT_1_RESULTS
from tnfl_clients.serialization import deserialize_arrays, read_header, serialize_arrays
from tnfl_flower import TnflError, verify


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(FORMAT_1_RESULTS, tmp_path / "results")


def test_the_unchanged_record_is_valid(results):
    description = verify(results)
    assert "Route: site-1 -> site-2" in description
    assert description.endswith(f"Plan: {FORMAT_1_PLAN_ID}")


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda record: record["agreement"]["route"].reverse(), "receipt of 'site-2' .* invalid"),
        (lambda record: record["agreement"]["settings"].update(seed=1), "receipt .* invalid"),
        (lambda record: record["agreement"]["settings"].update(other=None), "receipt .* invalid"),
        (lambda record: record["agreement"]["cards"]["site-1"].update(unit="days"), "signature"),
        (lambda record: record["receipts"][2].update(log=""), "training phase is invalid"),
        (lambda record: record["receipts"].pop(), "one receipt for each hop"),
    ],
)
def test_a_changed_record_is_rejected(results, mutate, message):
    record = json.loads((results / "route.json").read_text())
    mutate(record)
    (results / "route.json").write_text(json.dumps(record))
    with pytest.raises(TnflError, match=message):
        verify(results)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dropout":0.0', '"dropout":0.5', "plan's architecture"),
        ('"age_mean":56.75', '"age_mean":57.75', "preprocessor is not the one"),
    ],
)
def test_a_changed_clock_header_is_rejected(results, old, new, message):
    data = (path := results / "clock.safetensors").read_bytes()
    path.write_bytes(
        serialize_arrays(deserialize_arrays(data), read_header(data).replace(old, new))
    )
    with pytest.raises(TnflError, match=message):
        verify(results)


def test_changed_weights_are_rejected(results):
    data = (path := results / "clock.safetensors").read_bytes()
    arrays = deserialize_arrays(data)
    arrays["network.0.skip_bias"] = arrays["network.0.skip_bias"] + 1e-3
    path.write_bytes(serialize_arrays(arrays, read_header(data)))
    with pytest.raises(TnflError, match="clock is not the one that 'site-2' released"):
        verify(results)
