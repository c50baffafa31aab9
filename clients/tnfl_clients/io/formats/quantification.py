"""RNA-seq quantification files with one sample each, alone or in a directory."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tnfl_clients.io.assay import AssayReader, open_sample_columns
from tnfl_clients.io.delimited import TextGrid
from tnfl_clients.io.reader import Reader, ReadRequest
from tnfl_clients.io.sample_columns import get_file_sample_id
from tnfl_clients.io.table import open_frame, to_text
from tnfl_strategies.protocol.errors import TnflError, format_names

STAR_COLUMNS = ["unstranded", "forward", "reverse"]
STAR_SUMMARY_ROWS = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
HTSEQ_SUMMARY_PREFIX = "__"
SAMPLE_FILE_NAME = re.compile(
    r".*((genes|isoforms)\.results(\.tsv|\.txt)?|readspergene\.out\.tab|htseq([._-]?counts?)?\.(txt|tsv|counts)"
    r"|quant(\.genes)?\.sf)(\.gz)?|abundance\.tsv(\.gz)?",
    re.IGNORECASE,
)


def is_count_list(grid: TextGrid) -> bool:
    """Whether `grid` is the output of STAR or HTSeq, neither of which has a header."""
    row = grid.head[0]
    if not 2 <= len(row) <= 4 or not row[-1].isdecimal():
        return False
    if len(row) == 4:
        return row[0] == STAR_SUMMARY_ROWS[0]
    # HTSeq may write the gene's name in a second column.
    with grid.open_text() as stream:
        return not row[-2].isdecimal() and any(x.startswith("__no_feature") for x in stream)


def open_count_list(grid: TextGrid, request: ReadRequest) -> AssayReader:
    """Return the counts without the summary rows. `--sample-columns` selects STAR's strand."""
    is_star = len(grid.head[0]) == 4
    quantities = STAR_COLUMNS if is_star else ["count"]
    quantity = request.options.sample_columns or quantities[0]
    if quantity not in quantities:
        raise TnflError(
            f"For {grid.file.name}, --sample-columns accepts {format_names(quantities)}."
        )
    header = ["gene_id", "gene_name"][: len(grid.head[0]) - len(quantities)] + quantities
    table = grid.open_rows(header, 0, replace(request, is_label="gene_id".__eq__))
    frame = table.read(table.columns)
    genes = to_text(frame["gene_id"])
    is_gene = ~(genes.isin(STAR_SUMMARY_ROWS) | genes.str.startswith(HTSEQ_SUMMARY_PREFIX))
    counts = replace(open_frame(table.name, frame[is_gene]), inferred=table.inferred)
    assay = open_sample_columns(
        counts, genes[is_gene].tolist(), {quantity: get_file_sample_id(grid.file)}
    )
    if is_star and not request.options.sample_columns:
        assay.inferred["sample_columns"] = quantity
    reason = "another strand; select it with --sample-columns" if is_star else "annotation"
    return replace(
        assay,
        layout="STAR output" if is_star else "HTSeq output",
        value_type="counts",
        feature_column="gene_id",
        unused_columns={name: reason for name in header[1:] if name != quantity},
    )


def list_sample_files(directory: Path) -> list[Path]:
    """Return the quantification files in `directory` and in its direct subdirectories."""
    paths = sorted([*directory.glob("[!.]*"), *directory.glob("[!.]*/[!.]*")])
    files = [path for path in paths if SAMPLE_FILE_NAME.fullmatch(path.name)]
    # RSEM and Salmon write genes and transcripts side by side.
    return [path for path in files if "genes." in path.name] or files


def merge_sample_files(directory: Path, open_file: Callable[[Path], AssayReader]) -> AssayReader:
    """Return one assay of all quantification files of `directory`, read with `open_file`."""
    name, columns = directory.absolute().name, []
    ids: list[str] = []
    first: AssayReader | None = None
    for path in list_sample_files(directory):
        try:
            assay = open_file(path)
            values = np.full((len(assay.features), len(assay.sample_columns)), np.nan, np.float32)
            for rows, samples, block in (
                assay.iter_blocks(np.arange(len(values))) if values.size else ()
            ):
                values[np.ix_(rows, samples)] = block
        except TnflError as error:
            # The file's name is a sample id.
            raise TnflError(
                f"A quantification file in {name} cannot be read.", str(error)
            ) from None
        first = first or assay
        if values.shape[1] != 1 or (assay.layout, assay.features) != (first.layout, first.features):
            raise TnflError(
                f"The files in {name} must have one sample each, from one tool and with the same "
                "features in the same order. Quantify all samples alike, or merge the files.",
                f"See {first.name} and {assay.name}.",
            )
        ids += assay.sample_columns.values()
        columns.append(values)
    if first is None:
        raise TnflError(f"{directory} is a directory, where a file is expected.")
    table = open_frame(name, pd.DataFrame(np.hstack(columns)))
    merged = open_sample_columns(table, first.features, dict(zip(table.columns, ids, strict=True)))
    return replace(
        first,
        sample_metadata=merged.sample_metadata,
        iter_blocks=merged.iter_blocks,
        sample_columns={sample_id: sample_id for sample_id in ids},
        notes=[TnflError(f"The quantification files in {name} are merged, one sample each.")],
    )


READER = Reader(TextGrid, open_count_list, matches=is_count_list)
