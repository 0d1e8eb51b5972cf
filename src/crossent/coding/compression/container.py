"""The layout of a compressed file, which docs/format.md defines. Nothing read is trusted.

A file has a header, the segments that the model coded, the remainder, and a CRC.
"""

import hashlib
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from crossent.errors import CompressionError, parameter
from crossent.lm.defaults import XZ_PRESET
from crossent.report import visible
from crossent.report.progress import progress_bar

MAGIC, VERSION = b"\x89XNT", 1
MAX_BYTES, MAX_CONTEXT, MAX_NAME = 2**40, 8192, 255
BYTES_PER_TOKEN = 16
"""A segment has at most this many bytes for each token of the context."""
TOKENS_PER_CODE_BYTE = 26
"""An upper bound, since the seeds alone take 10 bits for every 32 tokens."""
CHECKSUM_BYTES, FINGERPRINT_BYTES, REVISION_BYTES, CRC_BYTES = 16, 8, 20, 4
CHUNK = 2**20

RAW, XZ = b"\0", b"\1"
_XZ_MEMORY_LIMIT = 2**27


File = IO[bytes]


class ModelIdentity(NamedTuple):
    """A model's name, commit and fingerprint, and the start token that precedes each segment."""

    name: str
    revision: str | None
    fingerprint: bytes
    start: int

    def __str__(self) -> str:
        return visible(f"{self.name}@{self.revision}" if self.revision else self.name)


class Header(NamedTuple):
    """The original's size and checksum. A file with no segments names no model."""

    size: int
    checksum: bytes
    segments: int = 0
    context: int = 0
    model: ModelIdentity | None = None

    def packed(self) -> bytes:
        start = MAGIC + _varints(VERSION, self.size) + self.checksum + _varints(self.segments)
        if self.model is None:
            return start
        name, revision, fingerprint, token = self.model
        names = name.encode(errors="replace")[:MAX_NAME], bytes.fromhex(revision or "")
        sized = b"".join(_varints(len(each)) + each for each in names)
        return start + sized + fingerprint + _varints(token, self.context)


class Segment(NamedTuple):
    """`size` bytes of the original from `offset` on, as range-coded tokens and literals."""

    offset: int
    size: int
    tokens: int
    literals: int
    code: bytes

    @property
    def end(self) -> int:
        return self.offset + self.size

    def packed(self, last_end: int, context: int) -> bytes:
        gap, unused = self.offset - last_end, context - self.tokens
        return _varints(gap, self.size, unused, self.literals, len(self.code) // 4) + self.code


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CompressionError(f"the input has {size:,} bytes, and the limit is {MAX_BYTES:,}")


def checksum(file: File) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(file, 0, size_of(file)):
        digest.update(chunk)
    return digest.digest()[:CHECKSUM_BYTES]


def append_crc(file: File) -> None:
    """Append the CRC of everything in the file."""
    file.write(_crc(file, size_of(file)))


def read_header(file: File) -> Header:
    """Check the CRC and read the header. The file is left at its first segment."""
    if read(file, 0, len(MAGIC)) != MAGIC:
        raise CompressionError("it was not made by crossent compress")
    if (version := _read_exactly(file, 1)[0]) != VERSION:
        raise CompressionError(
            f"its format is version {version}, and this crossent reads only {VERSION}. "
            "It is damaged, or needs a later crossent"
        )
    if _crc(file, size_of(file) - CRC_BYTES) != file.read():
        raise damage_error("its CRC does not match")
    file.seek(len(MAGIC) + 1)
    size, digest = _read_varint(file, MAX_BYTES), _read_exactly(file, CHECKSUM_BYTES)
    if not (segments := _read_varint(file, size)):
        return Header(size, digest)
    name = _read_exactly(file, _read_varint(file, MAX_NAME)).decode(errors="replace")
    revision = _read_exactly(file, _read_varint(file, REVISION_BYTES)).hex() or None
    model = ModelIdentity(
        name, revision, _read_exactly(file, FINGERPRINT_BYTES), _read_varint(file, 2**31)
    )
    return Header(size, digest, segments, _read_varint(file, MAX_CONTEXT), model)


def read_segments(file: File, header: Header, position: int) -> Iterator[Segment]:
    """The segments, which start at this position. The file is left at the end of each."""
    end = 0
    for _ in range(header.segments):
        file.seek(position)
        offset = end + _read_varint(file, header.size - end)
        size = _read_varint(file, min(header.size - offset, BYTES_PER_TOKEN * header.context))
        tokens = header.context - _read_varint(file, header.context - 1)
        literals = _read_varint(file, size - tokens)
        code = _read_exactly(file, 4 * _read_varint(file, size // 4))
        if tokens > TOKENS_PER_CODE_BYTE * len(code):
            raise damage_error("a segment has too little code for its tokens")
        end, position = offset + size, file.tell()
        yield Segment(offset, size, tokens, literals, code)


def damage_error(reason: str) -> CompressionError:
    return CompressionError(f"it is cut short or damaged: {reason}")


def drift_error() -> CompressionError:
    return CompressionError(
        "the file is whole and the weights are right, but the model's probabilities differ from "
        "those that it was compressed with by more than the tolerance. Check that the model's "
        "configuration is unchanged, or try " + parameter("device", "cpu")
    )


def size_of(file: File) -> int:
    return file.seek(0, io.SEEK_END)


def read(file: File, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def chunks(file: File, start: int, end: int) -> Iterator[bytes]:
    return (read(file, at, min(CHUNK, end - at)) for at in range(start, end, CHUNK))


def _crc(file: File, end: int) -> bytes:
    crc = 0
    for chunk in chunks(file, 0, end):
        crc = zlib.crc32(chunk, crc)
    return crc.to_bytes(CRC_BYTES, "little")


def _varints(*values: int) -> bytes:
    """LEB128: seven bits a byte, the lowest first, with the top bit set where more follow."""
    packed = bytearray()
    for value in values:
        while value > 0x7F:
            packed.append(value & 0x7F | 0x80)
            value >>= 7
        packed.append(value)
    return bytes(packed)


def _read_varint(file: File, limit: int) -> int:
    value = 0
    for shift in range(0, MAX_BYTES.bit_length(), 7):
        byte = _read_exactly(file, 1)[0]
        value |= (byte & 0x7F) << shift
        if byte <= 0x7F and value <= limit:
            return value
        if byte <= 0x7F:
            break
    raise damage_error("a size in it is out of range")


def _read_exactly(file: File, size: int) -> bytes:
    if len(found := file.read(size)) < size:
        raise damage_error("it ends too soon")
    return found


class _Spool(SpooledTemporaryFile[bytes]):
    def writelines(self, parts: Iterable[Any]) -> None:
        """The base class holds all the parts in memory before it checks the size."""
        for part in parts:
            self.write(part)


def scratch() -> File:
    """A temporary file, which stays in memory while it is small."""
    return _Spool(8 * CHUNK)


@dataclass(frozen=True)
class Remainder:
    """The bytes that no segment covers, both raw and as xz. The smaller form is written."""

    raw: File
    xz: File

    @property
    def xz_size(self) -> int:
        return size_of(self.xz)

    @property
    def size(self) -> int:
        return min(size_of(self.raw), self.xz_size)

    def packed(self) -> Iterator[bytes]:
        kind, file = (RAW, self.raw) if self.size == size_of(self.raw) else (XZ, self.xz)
        yield kind
        yield from chunks(file, 0, self.size)


@contextmanager
def remainder_of(raw: File, progress: bool) -> Iterator[Remainder]:
    with scratch() as xz:
        with (
            lzma.open(xz, "wb", preset=XZ_PRESET) as compressing,
            progress_bar(size_of(raw), progress, "Trying xz") as advance,
        ):
            for chunk in chunks(raw, 0, size_of(raw)):
                advance(compressing.write(chunk))
        yield Remainder(raw, xz)


def xz_cost(before: bytes, part: bytes) -> int:
    """Estimate the size of `part` under xz, when it can refer back to `before`."""
    filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**16}]
    short, long = (
        len(lzma.compress(data, lzma.FORMAT_RAW, filters=filters))
        for data in (before, before + part)
    )
    return min(long - short, len(part))


def read_remainder(file: File, length: int, size: int) -> Iterator[bytes]:
    """The remainder, which takes the `length` bytes before the CRC and expands to `size`."""
    end = size_of(file) - CRC_BYTES
    if length < 0 or (kind := read(file, end - length - 1, 1)) not in (RAW, XZ):
        raise damage_error("its stored part is of no known kind")
    parts = chunks(file, end - length, end)
    for part in parts if kind == RAW else _xz_chunks(parts):
        if (size := size - len(part)) < 0:
            break
        yield part
    if size:
        raise damage_error("its stored part has the wrong size")


def _xz_chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress xz one chunk at a time, so that a decompression bomb cannot fill memory."""
    xz = lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY_LIMIT)
    try:
        for part in parts:
            yield xz.decompress(part, CHUNK)
            while not (xz.needs_input or xz.eof):
                yield xz.decompress(b"", CHUNK)
    except (EOFError, lzma.LZMAError) as error:
        raise damage_error(f"xz says: {error}") from error
