"""RNA-seq quantification files with one sample each."""

import pandas as pd
import pytest

from tests.support.assay_files import (
    assert_values,
    collect_values,
    open_test_assay,
)
from tnfl_clients.io.registry import list_data_files
from tnfl_strategies.protocol.errors import TnflError

FILES = {
    "{}.genes.results": "gene_id,effective_length,expected_count,TPM\nA,8,{},5\nB,8,3,2",
    "{}_ReadsPerGene.out.tab": "N_unmapped,9,9,9\nN_noFeature,8,8,8\nA,{},1,6\nB,3,1,2",
    "{}.htseq.txt": "A,{}\nB,3\n__no_feature,9\n__ambiguous,8",
    "{}/quant.sf": "Name,Length,EffectiveLength,TPM,NumReads\nA,9,8,5.5,{}\nB,9,8,2.5,3",
    "{}/abundance.tsv": "target_id,length,eff_length,est_counts,tpm\nA,9,8,{},5\nB,9,8,3,2",
}
COUNTS = pd.DataFrame({"A": [94, 17], "B": [3, 3]}, ["S1", "S2"])


def write_sample_files(directory, template):
    paths = [directory / template.format(sample) for sample in COUNTS.index]
    for path, count in zip(paths, COUNTS["A"], strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(FILES[template].format(count).replace(",", "\t"))
    return paths


@pytest.mark.parametrize("template", FILES)
def test_file_is_one_sample_and_directory_is_one_matrix(template, tmp_path):
    assay = open_test_assay(write_sample_files(tmp_path, template)[0])
    assert_values(assay, COUNTS[:1])
    assert assay.value_type == "counts"
    assert list_data_files(tmp_path) == {None: tmp_path}
    assert_values(open_test_assay(tmp_path), COUNTS)


def test_star_strand_option(tmp_path):
    path, _ = write_sample_files(tmp_path, "{}_ReadsPerGene.out.tab")
    assert collect_values(open_test_assay(path, sample_columns="reverse")).iloc[0].tolist() == [
        6,
        2,
    ]


def test_files_with_different_genes_are_rejected(tmp_path):
    path, _ = write_sample_files(tmp_path, "{}.htseq.txt")
    path.write_text(path.read_text().replace("B", "C"))
    with pytest.raises(TnflError, match="same features") as error:
        open_test_assay(tmp_path)
    assert "S1" not in error.value.public_message
