"""Standard spellings of feature names and sample ids, and headers that name no feature."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from tnfl_clients.data.validation import ValidationReport
from tnfl_clients.io.table import normalize_header
from tnfl_strategies.protocol.errors import format_names

CPG = re.compile(r"cg\d{8}|ch\.\w+\.\d+[FR]?")
ENSEMBL = re.compile(r"ENS[A-Z]*G\d{11}")
SEQ_ID = re.compile(r"\d{4,5}-\d{1,3}")
SUMMARY_ROW = re.compile(
    r"N_(?:unmapped|multimapping|noFeature|ambiguous)"
    r"|(?:X?__)?(?:no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
)
"""Rows of STAR and HTSeq that count the reads which belong to no gene."""
_BIOBANK_ENTITY = r"(?:participant|olink_instance_\d)\."
_BIOBANK_FIELD = re.compile(
    r"(?:participant\.)?(?:p(\d+)(?:_i(\d))?(?:_a(\d+))?|[fXn]?[._]?(\d+)[-._](\d)[._](\d+))"
)
_BIOBANK_METADATA = re.compile(r"p(?:31|33|34|52|53|54|55|191|21003|21022|2200[01]|4000[078])_.*")
"""UK Biobank fields for sex, birth, visit, center, age, batch, follow-up and death."""
_NONSTANDARD_NAME = re.compile(
    rf"(?P<cpg>{CPG.pattern})(?:_[TB][CO]\d+|\.\d)+"
    rf"|(?P<gene>{ENSEMBL.pattern})(?=.)(?!.*_PAR_Y)(?:\.\d+)?(?:[_|:;, -]+(?P<suffix>.+))?"
    rf"|(?P<prefix>[\w.-]+?)[_|:;, (]+(?P<trailing_gene>{ENSEMBL.pattern})(?:\.\d+)?\)?"
    rf"|{_BIOBANK_ENTITY}(?P<field>.+)"
    r"|seq\.(?P<seq>\d+\.\d+)|(?P<upper>CG\d{8})"
    r"|(?i:(?P<family>SEPT|MARCH)(?P<member>\d\d?)"
    r"|(?P<day>\d\d?)[-. ]+(?P<month>mar|mrz|sep|oct|dec)t?(?:-\d\d)?"
    r"|(?P<leading_month>mar|sep|oct|dec)-(?P<trailing_day>\d\d))"
    r"|\d{4}-(?P<iso_month>03|09|10|12)-(?P<iso_day>\d\d)(?: 00:00:00)?"
)
_MONTHS = {"03": "mar", "mrz": "mar", "09": "sep", "10": "oct", "12": "dec"}
_METADATA_WORD = re.compile(
    r"(?:^|[\W_])(?:age|birth|born|dob|yob|[eif]?id|barcode|plate|batch|sentrix|slide|well|qc|lod"
    r"|visit|died|deceased|mortality|follow.?up|survival|status|outcome|event|diagnosis|date|year"
    r"|years.(?:to|since|old)|to.death)(?:[\W_]|$)"
)
_METADATA_HEADER = re.compile(
    r"index|order|row|run|time|death|dead|case|control|group|disease|treatment|label|class|years"
    r"|age(?:2|sq|squared|group|grp|cat|band|accel\w*)|(?:bi?rth|born)(?:ye?a?r|date|dtc?)"
    r"|(?:dnam|pc)?(?:grim|pheno|dnam|bio|epi|horvath|hannum|predicted)age\d?|insindex"
)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FILE_NAME = (
    r"^(?:.*[/\\])?(.+?)(?:[._]?aligned.*|(?:[._](?:sorted|sort|dedup|markdup|genes))*)"
    r"(?:_grn|_red)?\.(?:bam|sam|cram|idat|cel|raw|mzml|d|f(?:ast)?q|results)(?:\.gz)?$"
)


def standardize_feature_names(
    headers: Sequence[str], file_name: str, report: ValidationReport
) -> list[str]:
    """Return each header's standard name, or "" if it is ambiguous.

    Only replicate probes share a name in the result.
    """
    matches = enumerate(map(_NONSTANDARD_NAME.fullmatch, headers))
    changed = {index: _get_standard_name(match) for index, match in matches if match}
    names = [changed.get(index, header) for index, header in enumerate(headers)]
    if ambiguous := [headers[index] for index, name in changed.items() if not name]:
        report.add_warning(
            f"Excluded from {file_name}, as a date that a spreadsheet made from either of two "
            f"gene names: {format_names(ambiguous)}."
        )
    if renamed := [f"{headers[index]} as {name}" for index, name in changed.items() if name]:
        report.add_warning(
            f"In {file_name}, names are read in their standard form: {format_names(renamed, 3)}."
        )
    if len(set(names)) == len(names):
        return names
    repeated = {name for name, count in Counter(names).items() if count > 1 and name}
    if probes := sorted(filter(CPG.fullmatch, repeated)):
        report.add_warning(
            f"In {file_name}, replicate probes are averaged: {format_names(probes, 3)}."
        )
    if duplicates := repeated - set(probes):
        report.add_warning(
            f"Excluded from {file_name}, as named twice: {format_names(sorted(duplicates))}."
        )
    return ["" if name in duplicates else name for name in names]


def match_feature_names(
    names: Sequence[str], headers: Sequence[str], expected: Sequence[str]
) -> list[str]:
    """Return the name in `expected` for each of a file's features, or "" if there is none.

    `names` are the standard forms of `headers`. An exact match has priority. Then the header,
    a spelling with other case or punctuation, and the symbol beside an Ensembl id are tried,
    each only if the match is unique on both sides.
    """
    expected_names = set(expected)
    matched = [name if name in expected_names else "" for name in names]
    if not (absent := expected_names - set(matched)):
        return matched
    absent_by_key: dict[str, set[str]] = {}
    for name in absent:
        absent_by_key.setdefault(normalize_feature_name(name), set()).add(name)
    candidates: dict[str, list[int]] = {}
    for index, (name, header) in enumerate(zip(names, headers, strict=True)):
        if not name or matched[index]:
            continue
        spellings = {name, header}
        if name != header and (match := _NONSTANDARD_NAME.fullmatch(header)):
            spellings.add(match["suffix"] or match["prefix"] or name)
        keys = map(normalize_feature_name, spellings)
        if len(options := {item for key in keys for item in absent_by_key.get(key, ())}) == 1:
            candidates.setdefault(options.pop(), []).append(index)
    for name, indices in candidates.items():
        if len({names[index] for index in indices}) == 1:
            for index in indices:
                matched[index] = name
    return matched


def normalize_feature_name(name: str) -> str:
    """Return a key that is equal for 'HLA-DRA', 'hla_dra' and 'HLA.DRA'."""
    key = parse_biobank_field(name) or name.casefold()
    return key if key.isalnum() else re.sub(r"[-. ]", "_", key)


def parse_biobank_field(header: str) -> str:
    """Return 'p21003_i0_a0' for 'p21003_i0', '21003-0.0' or 'f.21003.0.0', and otherwise ""."""
    if not (match := _BIOBANK_FIELD.fullmatch(header)):
        return ""
    field, instance, array = match.groups("0")[slice(0, 3) if match[1] else slice(3, 6)]
    return f"p{field}_i{instance}_a{array}"


def normalize_label_header(header: str) -> str:
    """Return `normalize_header(header)` without the entity prefix of a UK Biobank export."""
    return normalize_header(re.sub(rf"^(?:{_BIOBANK_ENTITY}|f\.(?=eid$))", "", header))


def normalize_sample_ids(ids: pd.Series) -> pd.Series:
    """Return keys that ignore what R ('X1.a'), a spreadsheet ('7') or a file name changes."""
    keys = ids.str.casefold().str.replace(_FILE_NAME, r"\1", regex=True)
    keys = keys.str.replace(r"^.*[/\\_](\d{10,12}_r\d\dc\d\d)$", r"\1", regex=True)
    keys = keys.str.replace(r"[ _/-]", ".", regex=True)
    return keys.str.replace(r"^x?0*(\d)", r"\1", regex=True)


def detect_identifier_type(names: Sequence[str]) -> re.Pattern[str] | None:
    """Return the identifier pattern that at least 90% of `names` match, if there is one."""
    subset = names[:: len(names) // 1000 + 1]
    for pattern in (CPG, ENSEMBL, SEQ_ID):
        if sum(map(bool, map(pattern.fullmatch, subset))) >= 0.9 * len(subset) > 0:
            return pattern
    return None


def is_metadata_column(name: str, is_biobank_export: bool = False) -> bool:
    """Return whether the header names an id, a batch, an outcome or another age."""
    return bool(
        _METADATA_HEADER.fullmatch(normalize_header(name))
        or _METADATA_WORD.search(_WORD_BOUNDARY.sub(" ", name).casefold())
        or (is_biobank_export and _BIOBANK_METADATA.fullmatch(parse_biobank_field(name)))
    )


def _get_standard_name(match: re.Match[str]) -> str:
    if match["seq"]:
        return match["seq"].replace(".", "-")
    if match["upper"]:
        return match["upper"].lower()
    if name := match["cpg"] or match["gene"] or match["trailing_gene"] or match["field"]:
        return name
    number = int(match["member"] or match["day"] or match["trailing_day"] or match["iso_day"])
    month = match["family"] or match["month"] or match["leading_month"] or match["iso_month"]
    month = _MONTHS.get(month.lower()[:3], month.lower()[:3])
    # 1-Mar is MARCH1 or MARC1, and the first of a month can come from a year: Sep-02.
    is_ambiguous = (month == "mar" and number < 3) or (match["iso_day"] and number == 1)
    if is_ambiguous and not match["family"]:
        return ""
    if month == "sep" and number == 15:
        return "SEP15"
    return {"sep": "SEPTIN", "mar": "MARCHF", "oct": "OCT", "dec": "DEC"}[month] + str(number)
