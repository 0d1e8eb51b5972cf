"""The limit on the length of a line, which keeps a file with no line ends out of memory."""

import io
from collections.abc import Iterator
from typing import IO

MAX_LINE_BYTES = 1 << 26
CHUNK_BYTES = 1 << 20
LINE_ENDS = b"\n\r"


def too_long(what: str = "a line") -> ValueError:
    """The error for something past the limit. Its reader adds the file's name."""
    return ValueError(
        f"{what} is longer than the limit of {MAX_LINE_BYTES / 2**20:g} MiB. "
        "If this is a table, save it as Parquet"
    )


class LimitedLines(io.RawIOBase):
    """A binary stream that raises a `ValueError` as soon as one of its lines passes the limit.

    Each of `ends` ends a line.

    Attributes:
        longest: The length in bytes of the longest line so far, to within a chunk.
        size: How many bytes have been read.
    """

    def __init__(self, stream: IO[bytes], ends: bytes = LINE_ENDS) -> None:
        self._stream, self._ends = stream, ends
        self._current = self.longest = self.size = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        chunk = self._stream.read(CHUNK_BYTES if size < 0 else min(size, CHUNK_BYTES))
        self.size += len(chunk)
        ends = [end for end in map(chunk.find, self._ends) if end >= 0]
        self._current += min(ends, default=len(chunk))
        self.longest = max(self.longest, self._current)
        if self.longest > MAX_LINE_BYTES:
            raise too_long()
        if ends:
            self._current = len(chunk) - 1 - max(map(chunk.rfind, self._ends))
        return chunk


def text_lines(stream: IO[bytes]) -> Iterator[str]:
    """The lines of a UTF-8 stream, with their ends as they are. The stream is then closed."""
    with stream:
        yield from io.TextIOWrapper(LimitedLines(stream), "utf-8", newline="")  # type: ignore[type-var]


def read_to_end(stream: LimitedLines) -> bytes:
    """Read a stream for its errors, such as compression cut short. Give its last visible byte."""
    last = b""
    while chunk := stream.read(CHUNK_BYTES):
        last = chunk.rstrip()[-1:] or last
    return last
