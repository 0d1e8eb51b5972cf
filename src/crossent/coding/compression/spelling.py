"""Any bytes as tokens, and back, whatever the tokenizer does to text.

Each token stands for fixed bytes. The tokenizer only proposes tokens: those that spell what comes
next are kept, and the bytes that none of them spells are stored as they are.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.lm.tokenizer import Vocabulary

# Byte-level tokenizers write these bytes as in Latin-1, and the others as U+0100 and onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted({*range(0x100)} - {*_PRINTABLE})
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(_OTHERS)
}
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Spelled(NamedTuple):
    """`size` bytes: the `literals` at their `places`, and the tokens' bytes in all the others."""

    size: int
    ids: NDArray[np.intp]
    places: NDArray[np.int32]
    literals: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Spelling:
    """A tokenizer, and the bytes of each token that the model knows."""

    vocabulary: Vocabulary
    pieces: Sequence[bytes]

    @classmethod
    def of(cls, vocabulary: Vocabulary, known: int) -> "Spelling":
        tokenizer = vocabulary.tokenizer
        names = {token: name for name, token in tokenizer.get_vocab().items()}
        byte_level = "Ġ" in "".join(tokenizer.tokenize("a b"))
        pieces = [_piece(names.get(token, ""), byte_level) for token in range(known)]
        return cls(vocabulary, pieces)

    def split(self, data: bytes, most: int) -> Spelled:
        """As much of the data as so many tokens spell."""
        ids: list[int] = []
        places: list[int] = []
        done = 0
        for token, end in self._proposals(data):
            piece = self.pieces[token] if token < len(self.pieces) else b""
            found = data.find(piece, done, max(end, done + len(piece))) if piece else -1
            if found >= 0:
                places.extend(range(done, found))
                ids.append(token)
                done = found + len(piece)
                if len(ids) == most:
                    data = data[:done]
                    break
        places.extend(range(done, len(data)))
        literals = np.frombuffer(data, np.uint8)[places].astype(np.int32)
        return Spelled(len(data), np.array(ids, np.intp), np.array(places, np.int32), literals)

    def join(self, spelled: Spelled) -> bytes:
        """The bytes. It raises ValueError if the tokens do not fill the places that are left."""
        data, left = np.empty(spelled.size, np.uint8), np.ones(spelled.size, bool)
        data[spelled.places], left[spelled.places] = spelled.literals, False
        text = b"".join(self.pieces[token] for token in spelled.ids.tolist())
        if len(text) != left.sum():
            raise ValueError("the tokens spell another number of bytes")
        data[left] = np.frombuffer(text, np.uint8)
        return data.tobytes()

    def _proposals(self, data: bytes) -> list[tuple[int, int]]:
        """The tokenizer's tokens, each with the offset of the byte that it claims to end at."""
        text = data.decode(errors="surrogateescape")
        ids, ends = self.vocabulary.encode(_UNDECODED.sub("\ufffd", text))
        offsets = np.cumsum([0, *(len(each.encode(errors="surrogateescape")) for each in text)])
        return list(zip(ids.tolist(), offsets[ends].tolist(), strict=True))


def _piece(name: str, byte_level: bool) -> bytes:
    if byte_level and all(character in _BYTES for character in name):
        return bytes(map(_BYTES.__getitem__, name))
    if byte := _BYTE_TOKEN.fullmatch(name):
        return bytes.fromhex(byte[1])
    return name.replace("▁", " ").encode()
