"""Readers of feature annotations, gene sets and STRING edges. Genes are matched in upper case."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tnfl_clients.data.genes import read_feature_table
from tnfl_clients.io.delimited import open_text, read_first_lines, split_line
from tnfl_clients.io.registry import DataSource, open_table
from tnfl_clients.io.table import normalize_header, parse_numbers
from tnfl_strategies.protocol.errors import TnflError, format_names

GeneSets = dict[str, frozenset[str]]
GENE_HEADERS = ("ortholog", "symbol", "refgenename", "genename", "^genes?$")
"""Patterns of the gene column's header, in order of precedence."""
CONTEXT_HEADERS = {"region": "^region$|refgenegroup", "island": "relation"}
ASSAY_SUFFIX = re.compile(r"_(OID\d+|\d{4,5}-\d+)$")
MIN_STRING_SCORE = 700
MAX_GENE_SETS = 100_000
logger = logging.getLogger("tnfl")


def read_annotation(source: DataSource | None, features: list[str]) -> pd.DataFrame:
    """Return tuples of each feature's `genes` and, if `source` has them, `region` and `island`.

    Without `source`, a feature's name is its gene.
    """
    if not source:
        genes = [(ASSAY_SUFFIX.sub("", name).upper(),) for name in features]
        return pd.DataFrame({"genes": genes}, features)
    table = read_feature_table(source, features)
    if (gene_column := _find_gene_column(table.columns)) is None:
        raise TnflError("The table of --genes has no column such as 'gene' or 'symbol'.")
    if missing := sorted(set(features) - set(table.index)):
        message = "%d of %d features are not in the table of --genes, and get no gene: %s."
        logger.warning(message, len(missing), len(features), format_names(missing))
    columns = {"genes": table[gene_column].str.upper()}
    for name, pattern in CONTEXT_HEADERS.items():
        if len((matches := table.filter(regex=pattern)).columns):
            columns[name] = matches.iloc[:, 0]
    cells = pd.DataFrame(columns).groupby(level=0).agg(";".join).reindex(features, fill_value="")
    if "island" in cells:
        cells.loc[(cells["island"] == "") & cells.index.isin(table.index), "island"] = "OpenSea"
    return cells.map(lambda cell: tuple(dict.fromkeys(re.findall(r"[^;,|/\s]+", cell))))


def read_gene_sets(path: Path) -> GeneSets:
    """Read a GMT file, a table of terms and genes, or one gene list that is named after `path`."""
    if _is_gmt(path):
        with open_text(path) as file:
            lines = [split_line(line, "\t") for line in file]
        sets = {cells[0]: _normalize_genes(cells[2:]) for cells in lines if any(cells[2:])}
    else:
        sets = _read_gene_set_table(path)
    if not 0 < len(sets) <= MAX_GENE_SETS:
        raise TnflError(
            f"{path.name} must contain 1 to {MAX_GENE_SETS} gene sets. Each line of a GMT file has "
            "a name, a description and genes, separated by tabs."
        )
    return sets


def read_string_edges(edges: DataSource, names: DataSource | None) -> pd.DataFrame:
    """Return each high-confidence edge once, as columns a, b and score. `names` maps ids."""
    reader = open_table(edges, lambda header: "score" not in normalize_header(header))
    score_columns = [c for c in reader.columns if normalize_header(c) in ("combinedscore", "score")]
    gene_columns = [name for name in reader.columns if name not in score_columns][:2]
    if not score_columns or len(gene_columns) < 2:
        raise TnflError(f"{reader.name} needs two gene columns, and 'combined_score' or 'score'.")
    chunks = []
    for _, chunk in reader.iter_chunks([*gene_columns, score_columns[-1]]):
        scores = chunk[score_columns[-1]]
        if scores.dtype.kind not in "fiu":
            scores, invalid = parse_numbers(scores, reader.decimal_comma)
            if len(invalid):
                raise TnflError(
                    f"{reader.name} has non-numeric scores: {format_names(invalid, 3)}."
                )
        scores = scores.mask(scores <= 1, (1000 * scores).round())
        chunk = chunk[gene_columns].set_axis(["a", "b"], axis=1).assign(score=scores)
        chunks.append(chunk[scores >= MIN_STRING_SCORE])
    table = pd.concat(chunks).dropna()
    genes = table[["a", "b"]].astype(str)
    if names:
        reader = open_table(names)
        genes = genes.map(dict(reader.read_text(reader.columns[:2]).to_numpy()).get).dropna()
    a, b = (genes[column].map(lambda gene: gene.strip().upper()) for column in "ab")
    table = table.assign(a=a.where(a < b, b), b=b.where(a < b, a))
    return table.dropna().query("a != b").drop_duplicates(["a", "b"])


def _is_gmt(path: Path) -> bool:
    """Enrichr's GMT files end in .txt. Their lines differ in length, and they have no header."""
    name = path.name.lower().removesuffix(".gz")
    if not name.endswith((".txt", ".tsv")):
        return name.endswith(".gmt")
    lines = [split_line(line.rstrip(), "\t") for line in read_first_lines(path)]
    lines = [cells for cells in lines if len(cells) > 2]
    if not lines or _find_gene_column(pd.Index(map(normalize_header, lines[0]))):
        return False
    is_ragged = len({*map(len, lines)}) > 1
    return is_ragged or all(re.fullmatch("|na|http.*", cells[1].lower()) for cells in lines)


def _read_gene_set_table(path: Path) -> GeneSets:
    reader, name = open_table(path), path.name.partition(".")[0]
    cells = reader.read_text(reader.columns).rename(columns=normalize_header)
    column = _find_gene_column(cells.columns) or next((c for c in cells if "gene" in c), None)
    if "combinedscore" in cells:
        raise TnflError(f"{path.name} contains STRING edges. Pass it as --string.")
    if column is None and cells.shape[1] == 1:
        # A plain list has no header, so its first line is a gene too.
        return {name: _normalize_genes([*reader.columns, *cells.iloc[:, 0]])}
    if column is None:
        raise TnflError(f"{path.name} has no column such as 'gene' or 'symbol'.")
    terms = cells.filter(regex="^(term|set|geneset|pathway|go|gs)(id|name)?$")
    if terms.columns.empty or terms.columns[0] == column:
        return {name: _normalize_genes(cells[column])}
    return {
        term: _normalize_genes(genes) for term, genes in cells[column].groupby(terms.iloc[:, 0])
    }


def _find_gene_column(headers: pd.Index) -> str | None:
    return next((h for pattern in GENE_HEADERS for h in headers if re.search(pattern, h)), None)


def _normalize_genes(cells: Iterable[str]) -> frozenset[str]:
    return frozenset(cell.upper() for cell in cells if cell)
