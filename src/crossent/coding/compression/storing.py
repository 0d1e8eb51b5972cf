"""The bytes that no segment covers: as an xz stream, or as they are where that is smaller."""

import lzma
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

from crossent.coding.compression.container import (
    CHUNK,
    CRC_BYTES,
    File,
    chunks,
    damaged,
    read,
    size_of,
)
from crossent.lm.defaults import XZ_PRESET
from crossent.report.progress import progress_bar

RAW, XZ = b"\0", b"\1"
_MOST_MEMORY = 2**27


class _Spool(SpooledTemporaryFile[bytes]):
    def writelines(self, parts: Iterable[Any]) -> None:
        """Python's own holds all the parts in memory before it looks at the size."""
        for part in parts:
            self.write(part)


def scratch() -> File:
    """A temporary file, which stays in memory while it is small."""
    return _Spool(8 * CHUNK)


@dataclass(frozen=True)
class Stored:
    """Some bytes, both as they are and compressed."""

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
def stored(raw: File, progress: bool) -> Iterator[Stored]:
    with scratch() as xz:
        with (
            lzma.open(xz, "wb", preset=XZ_PRESET) as compressing,
            progress_bar(size_of(raw), progress, "Trying xz") as advance,
        ):
            for chunk in chunks(raw, 0, size_of(raw)):
                advance(compressing.write(chunk))
        yield Stored(raw, xz)


def added_bytes(before: bytes, part: bytes) -> int:
    """About what a part costs under xz, where it can refer to what came before it."""
    filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**16}]
    short, long = (
        len(lzma.compress(data, lzma.FORMAT_RAW, filters=filters))
        for data in (before, before + part)
    )
    return min(long - short, len(part))


def read_stored(file: File, length: int, size: int) -> Iterator[bytes]:
    """The stored bytes, which take `length` at the end of the file, and must expand to `size`."""
    end = size_of(file) - CRC_BYTES
    if length < 0 or (kind := read(file, end - length - 1, 1)) not in (RAW, XZ):
        raise damaged("its stored part is of no known kind")
    parts = chunks(file, end - length, end)
    for part in parts if kind == RAW else _expanded(parts):
        if (size := size - len(part)) < 0:
            break
        yield part
    if size:
        raise damaged("its stored part has the wrong size")


def _expanded(parts: Iterable[bytes]) -> Iterator[bytes]:
    """A chunk at a time, since a few bytes can stand for millions."""
    xz = lzma.LZMADecompressor(lzma.FORMAT_XZ, _MOST_MEMORY)
    try:
        for part in parts:
            yield xz.decompress(part, CHUNK)
            while not (xz.needs_input or xz.eof):
                yield xz.decompress(b"", CHUNK)
    except (EOFError, lzma.LZMAError) as error:
        raise damaged(f"xz says: {error}") from error
