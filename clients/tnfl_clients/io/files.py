"""Byte and text streams of data files: decompression, decoding and size limits."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bs4.dammit import UnicodeDammit

from tnfl_strategies.protocol.errors import TnflError

MAX_LINE_BYTES = 2**26
MAX_COLUMNS = 2_000_000
MAX_ROWS = 500_000_000
MAX_STREAMED_BYTES = 2**39
MAX_LOADED_BYTES = 2**34
"""Limit for the formats that are decompressed into memory."""
MAX_COMPRESSION_RATIO = 250
MAX_UNCHECKED_BYTES = 2**27
"""`MAX_COMPRESSION_RATIO` applies only above this decompressed size."""
ENCODING_SAMPLE_BYTES = 2**22
BUFFER_BYTES = 2**18
COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_CODECS = {"utf-16le": "utf-16", "utf-16be": "utf-16", "windows-1252": "cp1252"}


@dataclass(frozen=True)
class DataFile:
    """A file, or the `member` of a ZIP archive. Either may be compressed."""

    path: Path
    member: str = ""

    @property
    def name(self) -> str:
        """The file name to use in messages."""
        return PurePosixPath(self.member).name or self.path.name

    @property
    def suffix(self) -> str:
        """The lower-case suffix of the format, without that of the compression."""
        return Path(COMPRESSION_SUFFIX.sub("", self.name)).suffix.lower()

    @property
    def stem(self) -> str:
        """The file name without the suffixes of the format and the compression."""
        return Path(COMPRESSION_SUFFIX.sub("", self.name)).stem

    @contextmanager
    def open_bytes(self, max_bytes: int = MAX_STREAMED_BYTES) -> Iterator[IO[bytes]]:
        """Open the decompressed content. R compresses without a suffix, so the content decides."""
        with translate_read_errors(self.name), ExitStack() as stack:
            stored = stack.enter_context(self.path.open("rb"))
            stream: Any = stored
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member))
            if decompressor := find_decompressor(stream.peek(10)):
                stream = stack.enter_context(decompressor(stream))
            if stream is stored:
                size = self.path.stat().st_size
                validate_size(self.name, size, size, max_bytes)
                yield stream
                return
            yield _validate_blocks(
                stream,
                lambda block: validate_size(self.name, stream.tell(), stored.tell(), max_bytes),
            )

    def read_bytes(self) -> bytes:
        """Return the whole decompressed content."""
        content = io.BytesIO()
        with self.open_bytes(MAX_LOADED_BYTES) as stream:
            shutil.copyfileobj(stream, content, BUFFER_BYTES)
        return content.getvalue()

    def get_seekable_source(self) -> Any:
        """Return the path of an uncompressed file, otherwise a buffer with its content."""
        is_compressed = self.member or COMPRESSION_SUFFIX.search(self.name)
        return io.BytesIO(self.read_bytes()) if is_compressed else self.path

    def detect_encoding(self) -> str:
        """Return UTF-16 after its byte-order mark, UTF-8 if valid, otherwise Windows-1252."""
        with self.open_bytes() as stream:
            sample = stream.read(ENCODING_SAMPLE_BYTES) + stream.readline(MAX_LINE_BYTES // 2)
        # The sample ends on a character boundary: at a line end, and at an even length for UTF-16.
        sample += b"\n" * (2 - len(sample) % 2)
        detected = UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"])
        return _CODECS.get(detected.original_encoding or "", "utf-8")

    @contextmanager
    def open_text(self, encoding: str, max_bytes: int = MAX_STREAMED_BYTES) -> Iterator[IO[str]]:
        """Open the decoded content, with universal newlines and a limit on the line length."""
        line_length = 0

        def validate_text(block: bytes) -> None:
            nonlocal line_length
            end = block.rfind(b"\n") if b"\n" in block else block.rfind(b"\r")
            line_length = len(block) + (line_length if end < 0 else -end - 1)
            if line_length > MAX_LINE_BYTES:
                raise TnflError(
                    f"A line of {self.name} exceeds the limit of {MAX_LINE_BYTES:,} bytes."
                )
            # pandas would silently end a field at a NUL.
            if b"\0" in block and not encoding.startswith(("utf-16", "utf-32")):
                raise TnflError(
                    f"{self.name} contains NUL bytes, so it is binary or corrupt. For UTF-16 text "
                    "without a byte-order mark, pass --encoding utf-16-le."
                )

        with self.open_bytes(max_bytes) as stream:
            limited = _validate_blocks(stream, validate_text)
            try:
                yield io.TextIOWrapper(limited, "utf-8-sig" if encoding == "utf-8" else encoding)
            except UnicodeError:
                raise TnflError(
                    f"{self.name} is not valid {encoding} text. Pass its encoding, such as "
                    "--encoding cp1252, or save it as UTF-8."
                ) from None


class _ValidatingStream(io.RawIOBase):
    """Passes each block of a stream to `validate` before any parser sees it."""

    def __init__(self, stream: IO[bytes], validate: Callable[[bytes], None]) -> None:
        self._stream, self._validate = stream, validate

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(min(len(buffer), BUFFER_BYTES))
        self._validate(block)
        buffer[: len(block)] = block
        return len(block)


def _validate_blocks(stream: IO[bytes], validate: Callable[[bytes], None]) -> IO[bytes]:
    return io.BufferedReader(_ValidatingStream(stream, validate), BUFFER_BYTES)


def validate_size(name: str, byte_count: int, stored_byte_count: int, max_bytes: int) -> None:
    """Raise `TnflError` if `stored_byte_count` bytes expand to too large a `byte_count`."""
    if byte_count > max_bytes:
        raise TnflError(
            f"{name} exceeds its format's limit of {max_bytes:,} decompressed bytes. Split it, or "
            "convert it to Parquet."
        )
    if byte_count > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * stored_byte_count):
        raise TnflError(
            f"{name} expands more than the limit of {MAX_COMPRESSION_RATIO} times. If it is valid "
            "data, decompress it first."
        )


def find_decompressor(content: bytes) -> Any:
    """Return the function that opens `content` if it is compressed, otherwise None."""
    return next((item for magic, item in DECOMPRESSORS.items() if re.match(magic, content)), None)


def validate_shape(name: str, row_count: int, column_count: int) -> None:
    """Raise `TnflError` if the table `name` has too many rows or columns."""
    if row_count > MAX_ROWS:
        raise TnflError(f"{name} exceeds the limit of {MAX_ROWS:,} rows.")
    if column_count > MAX_COLUMNS:
        raise TnflError(f"{name} exceeds the limit of {MAX_COLUMNS:,} columns.")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert a parser's exception to `TnflError`. Its text can quote cells, so it is private.

    The parsing libraries raise nearly every built-in exception type on corrupt input.
    """
    try:
        yield
    except TnflError:
        raise
    except Exception as error:
        detail = str(error).strip()[:500] or type(error).__name__
        raise TnflError(f"{name} cannot be read as a table.", detail) from None
