"""Decoding, decompression and size limits."""

import bz2
import gzip
import lzma
import time
import tracemalloc

import pytest

from tests.support.assay_files import (
    BETAS,
    TABLE,
    assert_values,
    get_metadata,
    open_test_assay,
    write_text,
)
from tnfl_clients.io.registry import open_table
from tnfl_strategies.protocol.errors import TnflError


@pytest.mark.parametrize(
    ("encoding", "center", "expected"),
    [
        ("utf-8", "北京协和医院", "utf-8"),
        ("utf-8", "Ã©", "utf-8"),
        ("utf-8-sig", "Zürich", "utf-8"),
        ("cp1252", "Zürich €", "cp1252"),
        ("utf-16", "Москва", "utf-16"),
    ],
)
@pytest.mark.parametrize("sample_bytes", [*range(101, 107), 2**22])
def test_encoding_is_detected_wherever_sample_ends(
    encoding, center, expected, sample_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr("tnfl_clients.io.files.ENCODING_SAMPLE_BYTES", sample_bytes)
    text = "sample_id,center,x\n" + f"a,{center},1.5\n" * 20
    table = open_table(write_text(tmp_path, text, encoding=encoding))
    assert set(table.read_text(["sample_id", "center"]).to_numpy().ravel()) == {"a", center}
    assert table.inferred["encoding"] == expected


def test_encoding_option(tmp_path):
    path = write_text(tmp_path, "sample_id,center,x\na,東京、大阪,1.5\n", encoding="shift_jis")
    with pytest.raises(TnflError, match="--encoding"):
        open_test_assay(path)
    assert get_metadata(open_test_assay(path, encoding="shift_jis"), "center") == ["東京、大阪"]
    with pytest.raises(TnflError, match="name of a text encoding"):
        open_test_assay(path, encoding="zlib")


def test_nul_byte_is_rejected(tmp_path):
    with pytest.raises(TnflError, match="NUL"):
        open_test_assay(write_text(tmp_path, "id,x\na,1\x002\n"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_file_is_read_unless_truncated(suffix, module, tmp_path):
    path, content = tmp_path / f"a.csv.{suffix}", module.compress(BETAS.to_csv().encode())
    path.write_bytes(content)
    assert_values(open_test_assay(path))
    path.write_bytes(content[:-12])
    with pytest.raises(TnflError, match="cannot be read"):
        open_test_assay(path)


def test_line_of_8_gigabytes_is_rejected_in_bounded_time_and_memory(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1," * 2**22) * 1024)
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(TnflError, match=r"line of a\.csv\.gz exceeds the limit"):
            open_test_assay(tmp_path / "a.csv.gz")
        assert time.process_time() - start < 5
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("limit", "value", "expected_message"),
    [
        ("MAX_COLUMNS", 2, "2 columns"),
        ("MAX_ROWS", 9, "9 rows"),
        ("MAX_UNCHECKED_BYTES", 9, "250 times"),
    ],
)
def test_size_limits(limit, value, expected_message, tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"id,x,y\n" + b"a,1,2\n" * 50_000))
    monkeypatch.setattr(f"tnfl_clients.io.files.{limit}", value)
    with pytest.raises(TnflError, match=f"limit of {expected_message}"):
        open_test_assay(tmp_path / "a.csv.gz")


def test_loaded_size_limit(tmp_path, monkeypatch):
    TABLE.to_feather(tmp_path / "a.feather")
    monkeypatch.setattr("tnfl_clients.io.files.MAX_LOADED_BYTES", 100)
    with pytest.raises(TnflError, match="100 decompressed bytes"):
        open_test_assay(tmp_path / "a.feather")
