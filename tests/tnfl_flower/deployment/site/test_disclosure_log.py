import pytest

from tests.support.deployments import FORMAT_1_DIRECTORY
from tnfl_clients.operations.handler import Disclosure
from tnfl_flower import TnflError
from tnfl_flower.deployment.site.disclosure_log import DisclosureLog

FIRST_LINE, SECOND_LINE, *_ = (FORMAT_1_DIRECTORY / "site-2/log.jsonl").read_text().splitlines(True)


def test_a_truncated_line_is_no_entry_and_is_replaced(tmp_path):
    (path := tmp_path / "log").write_text(FIRST_LINE + SECOND_LINE[:40])
    assert len(DisclosureLog(path).entries) == 1
    DisclosureLog(path).add(Disclosure('a ,"hash": b', "Zürich", b"abc", 7, 5))
    log = DisclosureLog(path)
    assert [entry.recipient for entry in log.entries] == ["everyone", "Zürich"]
    assert log.summary().split()[:7] == ["time", "plan", "what", "to", "people", "smallest", "size"]


@pytest.mark.parametrize(
    "text",
    [
        SECOND_LINE,
        FIRST_LINE.replace("everyone", "nobody") + SECOND_LINE,
        FIRST_LINE.replace('"}\n', '","to":"nobody"}\n') + SECOND_LINE,
    ],
    ids=["deleted line", "changed value", "member after the hash"],
)
def test_a_changed_log_is_rejected(tmp_path, text):
    (path := tmp_path / "log").write_text(text)
    with pytest.raises(TnflError, match="broken at line 1"):
        DisclosureLog(path)
