"""SomaScan's ADAT files."""

import io
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_rows
from tnfl_clients.io.files import MAX_LOADED_BYTES, DataFile
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.table import open_frame
from tnfl_strategies.protocol.errors import TnflError, format_names

SEQ_ID = re.compile(r"\d+-\d+")


def open_adat(file: DataFile, request: ReadRequest) -> AssayReader:
    """Read an ADAT file into memory. Features are named by SeqId."""
    from somadata.io.adat.file import parse_file

    encoding = request.options.encoding or file.detect_encoding()
    # somadata warns when it converts the SeqIds of assay version 3.
    with (
        file.open_text(encoding, MAX_LOADED_BYTES) as stream,
        warnings.catch_warnings(action="ignore"),
    ):
        values, samples, analytes, _ = parse_file(
            io.StringIO("".join(filter(str.strip, stream))), True
        )
        if "SeqId" not in analytes:
            raise ValueError("It has no table of SeqIds.")
        if invalid := [name for name in analytes["SeqId"] if not SEQ_ID.fullmatch(name)]:
            raise TnflError(
                f"{file.name} has invalid SeqIds: {format_names(dict.fromkeys(invalid))}. A "
                "spreadsheet converts SeqIds such as 2953-2 to dates, which cannot be undone. "
                "Use the original ADAT file."
            )
        table = open_frame(file.name, pd.DataFrame(values, columns=analytes["SeqId"]))
        metadata = pd.DataFrame(samples).replace("", None).dropna(axis=1, how="all")
        analytes = pd.DataFrame(analytes)
    is_control = analytes.get("Type", pd.Series("Protein", analytes.index)) != "Protein"
    # Reagents against mouse Fc and the like are listed as proteins, but measure no human protein.
    is_control |= analytes.get("Organism", pd.Series("Human", analytes.index)) != "Human"
    sample_types = metadata.get("SampleType", pd.Series("Sample", metadata.index))
    return replace(
        open_sample_rows(table, table.columns),
        layout="a SomaScan ADAT file",
        sample_metadata=open_frame(file.name, metadata),
        control_sample_indices=np.flatnonzero(sample_types != "Sample").tolist(),
        control_features=frozenset(analytes["SeqId"][is_control]),
        inferred={} if request.options.encoding else {"encoding": encoding},
    )


READER = Reader(DataFile, open_adat, (".adat",))
