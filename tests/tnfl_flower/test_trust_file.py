"""Reading of the trust graph."""

import networkx as nx
import pytest

from tnfl_flower.trust_file import read_trust
from tnfl_strategies.protocol.errors import TnflError


def test_center_names_stay_text(tmp_path):
    (tmp_path / "trust.csv").write_text("To;From\n 007;NA\n\n")
    assert read_trust(tmp_path / "trust.csv") == [("NA", "007")]


def test_pairs_and_graphs():
    assert read_trust([(1, "b")]) == read_trust(nx.DiGraph([(1, "b")])) == [("1", "b")]
    for invalid in (["ab"], [("a", "b", "c")], 5):
        with pytest.raises(TnflError, match="pairs"):
            read_trust(invalid)


@pytest.mark.parametrize("text", ["from,target\na,b\n", "from,to,To\na,b,c\n", "from,to\na,\n"])
def test_incomplete_or_ambiguous_file_is_rejected(text, tmp_path):
    (tmp_path / "trust.csv").write_text(text)
    with pytest.raises(TnflError, match="'from'"):
        read_trust(tmp_path / "trust.csv")
