"""What is learnt of the text without a model: its documents, line ends and size under xz."""

import lzma
from collections.abc import Iterable, Iterator

from crossent.lm.defaults import XZ_PRESET
from crossent.text.documents import Chunk


class Yardstick:
    """Compresses the text that passes by with xz."""

    def __init__(self) -> None:
        self._xz = lzma.LZMACompressor(preset=XZ_PRESET)
        self._bytes = self._compressed = self.documents = self.carriage_returns = 0

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            data = chunk.text.encode()
            self._bytes += len(data)
            self._compressed += len(self._xz.compress(data))
            self.documents += chunk.last
            self.carriage_returns += data.count(b"\r")
            yield chunk
        self._compressed += len(self._xz.flush())

    @property
    def bits_per_byte(self) -> float:
        return 8 * self._compressed / self._bytes
