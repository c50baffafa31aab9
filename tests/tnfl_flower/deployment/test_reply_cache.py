import pytest
from flwr.app import ConfigRecord, RecordDict

from tnfl_flower import TnflError
from tnfl_flower.deployment.reply_cache import ReplyCache


def build_content(text):
    return RecordDict({"payload": ConfigRecord({"text": text})})


def test_a_step_is_replayed_only_for_its_request_and_only_if_intact(tmp_path):
    cache, request = ReplyCache(tmp_path, "plan"), build_content("request")
    assert cache.get("step", request) is None
    cache.put("step", request, build_content("two\nlines"))
    assert cache.get("step", request)["payload"]["text"] == "two\nlines"
    with pytest.raises(TnflError, match="different request"):
        cache.get("step", build_content("other"))
    path = cache.directory / "step.step"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(TnflError, match="corrupt"):
        cache.get("step", request)
