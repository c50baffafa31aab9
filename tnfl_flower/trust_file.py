"""Reading of the trust graph."""

import os
from collections.abc import Iterable

import pandas as pd

from tnfl_clients.io.registry import open_table
from tnfl_clients.io.table import normalize_header
from tnfl_strategies.protocol.errors import TnflError

type TrustSource = str | os.PathLike[str] | pd.DataFrame | Iterable[tuple[str, str]] | None
type Edges = list[tuple[str, str]] | None
EDGE_COLUMNS = ("from", "to")


def read_trust(trust: TrustSource) -> Edges:
    """Return the directed edges of a trust graph, or None for the complete graph.

    `trust` is a file or DataFrame with the columns from and to, pairs of centers, or a DiGraph.
    """
    if trust is None:
        return None
    if not isinstance(trust, str | os.PathLike | pd.DataFrame):
        try:
            edges = list(trust.edges() if hasattr(trust, "edges") else trust)
            if not any(isinstance(edge, str) for edge in edges):
                return [(str(sender), str(receiver)) for sender, receiver in edges]
        except TypeError, ValueError:
            pass
        raise TnflError("trust must be a table, a DiGraph, or (from, to) pairs of center names.")
    table = open_table(trust)
    columns = [[x for x in table.columns if normalize_header(x) == key] for key in EDGE_COLUMNS]
    if any(len(matches) != 1 for matches in columns):
        raise TnflError(
            f"The trust graph in {table.name} needs the columns 'from' and 'to', once each."
        )
    frame = table.read_text([matches[0] for matches in columns])
    if (frame == "").any(axis=None):
        raise TnflError(f"A row of {table.name} lacks its 'from' or its 'to'.")
    return list(frame.itertuples(index=False, name=None))
