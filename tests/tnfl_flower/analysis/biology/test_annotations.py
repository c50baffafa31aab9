"""Annotation, gene-set and STRING files in their publishers' layouts."""

import pytest

from tnfl_flower import TnflError
from tnfl_flower.analysis.biology.annotations import FeatureAnnotations
from tnfl_flower.analysis.biology.files import read_gene_sets, read_string_edges
from tnfl_flower.analysis.config import AnnotationConfig


def test_illumina_manifest_string_files_and_gene_list_are_read(tmp_path):
    contents = {
        "manifest.csv": "IlmnID,UCSC_RefGene_Name,UCSC_RefGene_Group,Relation_to_UCSC_CpG_Island\n"
        "cg00000001,Abc;ABC;DEF,TSS200;Body;Body,Island\ncg00000002_TC11,GHI,Body,\n",
        "links.txt": "protein1 protein2 combined_score\n"
        "9606.E1 9606.E2 900\n9606.E2 9606.E1 900\n9606.E1 9606.E3 400\n",
        "info.txt": "#string_protein_id\tpreferred_name\n"
        "9606.E1\tGHI\n9606.E2\tDef\n9606.E3\tABC\n",
        "list.txt": "abc\nGHI\n",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    genes, string, names, gene_list = (tmp_path / name for name in contents)
    config = AnnotationConfig(genes=genes, string=string, string_names=names, gene_sets=gene_list)
    annotations = FeatureAnnotations(config, ["cg00000001", "cg00000002", "cg00000003"])
    assert annotations.table.to_dict("list") == {
        "genes": [("ABC", "DEF"), ("GHI",), ()],
        "region": [("TSS200", "Body"), ("Body",), ()],
        "island": [("Island",), ("OpenSea",), ()],
    }
    assert annotations.libraries == {"list": {"list": {"ABC", "GHI"}}}
    assert annotations.network.scores.toarray().tolist() == [[0, 0, 0], [0, 0, 900], [0, 900, 0]]
    with pytest.raises(TnflError, match="--string-names"):
        FeatureAnnotations(AnnotationConfig(genes=genes, string=string), ["cg00000001"])
    with pytest.raises(TnflError, match="No measured gene"):
        FeatureAnnotations(AnnotationConfig(gene_sets=gene_list), ["cg00000001"])


def test_string_score_can_be_the_first_column_and_must_be_numeric(tmp_path):
    (path := tmp_path / "edges.csv").write_text("score,from,to\n0.9,B,A\n0.2,A,C\n")
    assert read_string_edges(path, None).to_numpy().tolist() == [["A", "B", 900]]
    path.write_text("score,from,to\nhigh,B,A\n")
    with pytest.raises(TnflError, match="non-numeric scores: 'high'"):
        read_string_edges(path, None)


@pytest.mark.parametrize(
    "text",
    [
        "first set\t\tIL6\tTNF\t\nsecond\t\tGDF15\n",
        "first set\tabout it\tIL6\tTNF\nsecond\tmore\tGDF15\n",
        "term\tnote\tgene\nfirst set\t\tIL6\nfirst set\t\tTNF\nsecond\t\tGDF15\n",
    ],
)
def test_text_file_of_gene_sets_can_be_gmt_or_a_table(text, tmp_path):
    (path := tmp_path / "sets.txt").write_text(text)
    assert read_gene_sets(path) == {"first set": {"IL6", "TNF"}, "second": {"GDF15"}}
