"""Tables with samples in columns, which may have several columns for each sample."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

import numpy as np

from tnfl_clients.io.assay import (
    AssayReader,
    Block,
    DeclaredValueType,
    add_note,
    open_sample_columns,
    parse_values,
)
from tnfl_clients.io.files import DataFile
from tnfl_clients.io.reader import FEATURE_HEADER, ReadRequest
from tnfl_clients.io.table import BLOCK_VALUE_COUNT, TableReader, normalize_header
from tnfl_strategies.protocol.errors import TnflError, format_names


@dataclass(frozen=True)
class ColumnPattern:
    """The headers of one quantity, as a case-insensitive regex whose groups capture the sample id.

    A header without an id belongs to a file with one sample. The pattern applies if some header
    matches `signature`, or if every column that could be a sample matches some pattern.
    """

    layout: str
    value_type: DeclaredValueType | None
    header: str
    signature: str = ""

    def find_ids(self, columns: list[str]) -> dict[str, str]:
        """Return the sample id of each of the `columns` that matches."""
        matches = map(re.compile(self.header, re.IGNORECASE).fullmatch, columns)
        return {m.string: "".join(filter(None, m.groups())) for m in matches if m}


def _affix(quantity: str) -> str:
    return rf"(.+?)[ ._:-]+(?:{quantity})|(?:{quantity})[ ._:-]+(.+)|(?:{quantity})"


_SIGNAL = r"(?:[ ._]?(?:signal|intensity))?"
_METHYLATED = _affix(rf"meth(?:ylated)?{_SIGNAL}|signal[ ._]?b")
_UNMETHYLATED = _affix(rf"un-?meth(?:ylated)?{_SIGNAL}|signal[ ._]?a")
_RAW_FILE = r"(.+\.(?:raw|d|mzml|wiff2?|dia))"
_MAXQUANT = r"(majority.)?protein.ids"
UNMETHYLATED = ColumnPattern("", None, _UNMETHYLATED)
SIGNALS = ColumnPattern("methylation signal intensities", "betas", _METHYLATED, _UNMETHYLATED)
FEATURE_COUNTS = ColumnPattern("a featureCounts table", "counts", "(.+)")
DIA_NN = ColumnPattern("a DIA-NN matrix", "intensities", _RAW_FILE, r"protein\.group")
COLUMN_PATTERNS = (
    ColumnPattern("a GenomeStudio report", "betas", _affix("avg[ ._]beta"), _affix("avg[ ._]beta")),
    ColumnPattern("a table of betas", "betas", _affix("beta(?:[ ._]?value)?")),
    SIGNALS,
    ColumnPattern(
        "a GenomeStudio report", None, _affix("avg[ ._]signal"), _affix("avg[ ._]signal")
    ),
    ColumnPattern("a MaxQuant table", "intensities", r"lfq.intensity.(.+)", r"lfq.intensity.+"),
    ColumnPattern(
        "a MaxQuant table", "intensities", r"reporter.intensity.corrected.(.+)", _MAXQUANT
    ),
    ColumnPattern("a MaxQuant table", "intensities", r"intensity.(.+)", _MAXQUANT),
    ColumnPattern(
        "a FragPipe table", "intensities", r"(.+).maxlfq.intensity", r".+maxlfq.intensity"
    ),
    ColumnPattern(
        "a Spectronaut report", "intensities", r"(?:\[\d+\] )?(.+)\.pg\.quantity", r"pg\..+"
    ),
    DIA_NN,
    ColumnPattern("RSEM output", "counts", _affix("expected.counts?"), _affix("expected.counts?")),
    ColumnPattern("Salmon output", "counts", _affix("numreads"), _affix("numreads")),
    ColumnPattern("kallisto output", "counts", _affix("est.counts"), _affix("est.counts")),
    ColumnPattern("STAR output", "counts", "unstranded", "unstranded"),
    ColumnPattern("a table of counts", "counts", _affix("(?:raw.|read.)?counts?")),
    ColumnPattern("a table of TPM", "tpm", _affix("tpm")),
    ColumnPattern("a table of FPKM", "fpkm", _affix("[fr]pkm")),
)
"""In order of preference, for a file that has several quantities."""
DETECTION_P = re.compile(
    r"det(?:ection)?[ ._-]?p(?:[ ._-]?val(?:ue)?s?)?(?![a-z])"
    r"|(?<![a-z])p[ ._-]?val(?:ue)?s?(?![a-z])",
    re.IGNORECASE,
)
FEATURE_ANNOTATION = re.compile(
    r"chr|chrom|chromosome|start|end|stop|strand|pos|position|mapinfo|coordinate\d*|genomebuild"
    r"|(gene|transcript|effective|eff|sequence|exon)?(length|width)|entrez(gene)?(id)?|taxid"
    r"|id|index|row(id|number)?|(probeid|address)[ab](id)?|unnamed:\d+|gc(content)?|coverage"
    r"|m/?z|rt|mass|(base)?mean|median|average|sd|total|sum|score|log2?(fc|foldchange)"
    r"|[pq]val(ue)?|padj|adjpval|fdr|n(proteotypic)?sequences|(unique)?peptides"
)
"""Matches the normalized header of a numeric column that describes the features."""
FEATURE_COUNTS_HEADER = ["geneid", "chr", "start", "end", "strand", "length"]
SAMPLE_FILE_SUFFIX = re.compile(
    r"[._-]?((genes|isoforms)(\.results)?|readspergene(\.out)?|htseq([._-]?counts?)?|rsem"
    r"|quant(\.genes)?|abundance|counts?)$",
    re.IGNORECASE,
)
DECOY_PREFIXES = ("REV__", "CON__")
BETA_OFFSET = 100
"""Illumina's regularizer in beta = M / (M + U + offset)."""


def open_column_assay(
    table: TableReader,
    feature_column: str,
    features: list[str],
    unused_columns: dict[str, str],
    request: ReadRequest,
) -> AssayReader:
    """Select the sample columns among those that are not `unused_columns` already."""
    unused_columns, options = dict(unused_columns), request.options
    numeric = [x for x in table.columns if x != feature_column and x not in unused_columns]
    for name in numeric:
        key = normalize_header(name)
        if FEATURE_ANNOTATION.fullmatch(key) or FEATURE_HEADER.fullmatch(key):
            if name not in request.sheet_cells:
                unused_columns[name] = "annotation of the features; select it with --sample-columns"
        elif DETECTION_P.search(name):
            unused_columns[name] = "detection p-value; see --max-detection-p"
    candidates = [name for name in numeric if name not in unused_columns]
    p_value_columns = [x for x in numeric if unused_columns.get(x, "").startswith("detection")]
    if options.sample_columns:
        pattern, ids = _match_option(table, candidates, numeric, options.sample_columns)
    else:
        pattern, ids = _match_known_pattern(table, candidates)
    unused_columns = {name: reason for name, reason in unused_columns.items() if name not in ids}
    for name in candidates:
        if name not in ids:
            unused_columns[name] = "another quantity; select it with --sample-columns"

    assay = open_sample_columns(table, features, _resolve_ids(ids, pattern, request))
    assay = replace(assay, feature_column=feature_column, unused_columns=unused_columns)
    if pattern:
        decoys = frozenset(name for name in features if name.startswith(DECOY_PREFIXES))
        assay = replace(
            assay, layout=pattern.layout, value_type=pattern.value_type, control_features=decoys
        )
        name, sample_id = next(iter(ids.items()))
        if not options.sample_columns and sample_id != name:
            assay.inferred["sample_columns"] = (
                name.replace(sample_id, "*", 1) if sample_id else name
            )
    unmethylated_columns = []
    if pattern is SIGNALS:
        by_id = {value: name for name, value in UNMETHYLATED.find_ids(candidates).items()}
        if unpaired := [
            name for name, value in SIGNALS.find_ids(list(ids)).items() if value not in by_id
        ]:
            raise TnflError(
                f"In {table.name}, a methylated signal has no unmethylated signal. Add it.",
                f"See {format_names(unpaired)}.",
            )
        unmethylated_columns = [by_id[value] for value in SIGNALS.find_ids(list(ids)).values()]
        unused_columns |= dict.fromkeys(unmethylated_columns, "unmethylated signal, part of a beta")
        add_note(
            assay.notes, f"In {table.name}, betas are computed as M / (M + U + {BETA_OFFSET})."
        )
    # On an expression array, a large p-value marks low expression and not a failed probe.
    is_expression_array = any(name.startswith("ILMN_") for name in features[:100])
    p_values = {}
    if options.max_detection_p < 1 and not is_expression_array:
        p_values = _pair_p_values(table, ids, p_value_columns)
    if unmethylated_columns or p_values or assay.value_type == "intensities":
        return _combine_columns(
            assay, table, unmethylated_columns, p_values, options.max_detection_p
        )
    return assay


def has_known_signature(headers: list[str]) -> bool:
    """Whether one of the `headers` is specific to a vendor's layout with samples in columns."""
    signature = "|".join(pattern.signature for pattern in COLUMN_PATTERNS if pattern.signature)
    return any(map(re.compile(signature, re.IGNORECASE).fullmatch, headers))


def get_file_sample_id(file: DataFile) -> str:
    """Return the id of the only sample of `file`: its name without the tool's suffix."""
    return SAMPLE_FILE_SUFFIX.sub("", file.stem) or file.path.absolute().parent.name or file.stem


def _match_option(
    table: TableReader, candidates: list[str], numeric: list[str], option: str
) -> tuple[ColumnPattern | None, dict[str, str]]:
    """Match `--sample-columns`. Annotation columns match only "*", or if no other column does."""
    prefix, *rest = map(re.escape, option.split("*"))
    header = f"{prefix}({'.*'.join(['', *rest[:-1]])}.+){rest[-1]}" if rest else _affix(prefix)
    pattern = ColumnPattern("", None, header)
    ids = pattern.find_ids(numeric if option == "*" else candidates) or pattern.find_ids(numeric)
    if not ids:
        raise TnflError(
            f"No numeric column of {table.name} matches --sample-columns {option!r}.",
            f"The columns are {format_names(table.columns, 12)}.",
        )
    known_pattern, known_ids = _match_known_pattern(table, list(ids))
    return known_pattern if len(known_ids) == len(ids) else None, ids


def _match_known_pattern(
    table: TableReader, candidates: list[str]
) -> tuple[ColumnPattern | None, dict[str, str]]:
    """Return the first pattern that applies with its columns' ids, otherwise all `candidates`."""
    plain_ids = {name: name for name in candidates}
    if [*map(normalize_header, table.columns[:6])] == FEATURE_COUNTS_HEADER and candidates:
        return FEATURE_COUNTS, plain_ids
    matches = {
        pattern: pattern.find_ids(candidates) for pattern in (*COLUMN_PATTERNS, UNMETHYLATED)
    }
    are_all_matched = len(set().union(*matches.values())) == len(candidates)
    for pattern in COLUMN_PATTERNS:
        signature = re.compile(pattern.signature, re.IGNORECASE)
        if matches[pattern] and (are_all_matched or any(map(signature.fullmatch, table.columns))):
            return pattern, matches[pattern]
    return None, plain_ids


def _resolve_ids(
    ids: dict[str, str], pattern: ColumnPattern | None, request: ReadRequest
) -> dict[str, str]:
    """Keep the whole headers if the sample sheet lists them, or if the ids are not unique."""
    default_id = get_file_sample_id(request.file) if request.file else ""
    ids = {name: value or default_id or name for name, value in ids.items()}
    if pattern in (FEATURE_COUNTS, DIA_NN):
        ids = {name: PureWindowsPath(value).stem for name, value in ids.items()}
    if len(set(ids.values())) < len(ids) or any(name in request.sheet_cells for name in ids):
        return {name: name for name in ids}
    return ids


def _pair_p_values(table: TableReader, ids: dict[str, str], columns: list[str]) -> dict[str, str]:
    """Return each sample column's p-value column: by its id, or else the one that follows it."""
    by_id = {value: name for name, value in ids.items()} | {name: name for name in ids}
    pairs, unpaired, previous_sample, p_value_columns = {}, [], "", set(columns)
    for name in table.columns if columns else ():
        if name in ids:
            previous_sample = name
        elif name in p_value_columns:
            remainder = DETECTION_P.sub("", name, 1)
            sample = by_id.get(remainder.strip(" ._:-"), "")
            # R, pandas and `deduplicate_headers` number the repeats of a bare header.
            if re.fullmatch(r"(\.\d+|\.\.\.\d+|_TC\d+)?", remainder):
                sample = previous_sample
            if sample and sample not in pairs:
                pairs[sample] = name
            else:
                unpaired.append(name)
    if unpaired and len(pairs) < len(ids):
        raise TnflError(
            f"In {table.name}, detection p-values cannot be assigned to their samples. Name each "
            "column after its sample, or pass --max-detection-p 1 to ignore them.",
            f"See {format_names(unpaired)}.",
        )
    return pairs


def _combine_columns(
    assay: AssayReader,
    table: TableReader,
    unmethylated_columns: list[str],
    p_value_columns: dict[str, str],
    max_detection_p: float,
) -> AssayReader:
    """Return `assay` with each value computed from all the columns of its sample."""
    samples = list(assay.sample_columns)
    has_p_value = np.array([name in p_value_columns for name in samples])
    groups = [
        samples,
        unmethylated_columns,
        [p_value_columns[x] for x in samples if x in p_value_columns],
    ]
    sample_ids = np.array(list(assay.sample_columns.values()))

    def iter_blocks(feature_indices: np.ndarray) -> Iterator[Block]:
        feature_indices = np.sort(feature_indices)
        step = max(1, BLOCK_VALUE_COUNT // len(samples))
        for start, band in table.iter_bands([name for group in groups for name in group]):
            first, end = np.searchsorted(feature_indices, [start, start + len(band)])
            for offset in range(first, end, step):
                indices = feature_indices[offset : min(offset + step, end)]
                rows = band.iloc[indices - start]
                values, unmethylated, p_values = (
                    parse_values(rows[x], table, assay.notes) for x in groups
                )
                if unmethylated_columns:
                    # Background subtraction can leave negative signals.
                    methylated = values.clip(0)
                    with np.errstate(invalid="ignore"):
                        values = methylated / (methylated + unmethylated.clip(0) + BETA_OFFSET)
                is_failed = np.zeros(values.shape, bool)
                is_failed[:, has_p_value] = p_values > np.float32(max_detection_p)
                if is_failed.any():
                    add_note(
                        assay.notes,
                        f"In {table.name}, values with a detection p-value above {max_detection_p} "
                        "(--max-detection-p) are read as missing.",
                        f"See samples {format_names(sample_ids[is_failed.any(0)])}.",
                    )
                if assay.value_type == "intensities" and (is_zero := values == 0).any():
                    add_note(assay.notes, f"In {table.name}, an intensity of 0 is read as missing.")
                    is_failed |= is_zero
                yield indices, np.arange(len(samples)), np.where(is_failed, np.nan, values)

    return replace(assay, iter_blocks=iter_blocks)
