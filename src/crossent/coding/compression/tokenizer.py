"""Lossless tokenization of any bytes, even if the tokenizer normalises or drops text.

Each token stands for fixed bytes, its piece. The tokenizer only proposes tokens: those whose piece
matches the input are kept, and the bytes that no token covers are stored as literals.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.lm.tokenizer import Tokenizer

# Byte-level tokenizers write these bytes as in Latin-1, and the others as U+0100 and onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted({*range(0x100)} - {*_PRINTABLE})
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(_OTHERS)
}
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_UNDECODED = re.compile("[\udc80-\udcff]")


class TokenizedBytes(NamedTuple):
    """`size` bytes: the `literals` at their offsets, and the tokens' pieces in all the rest."""

    size: int
    ids: NDArray[np.intp]
    literal_offsets: NDArray[np.int32]
    literals: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class LosslessTokenizer:
    """A tokenizer, and the bytes of each token that the model knows."""

    tokenizer: Tokenizer
    pieces: Sequence[bytes]

    @classmethod
    def of(cls, tokenizer: Tokenizer, known_tokens: int) -> "LosslessTokenizer":
        backend = tokenizer.backend
        names = {token: name for name, token in backend.get_vocab().items()}
        byte_level = "Ġ" in "".join(backend.tokenize("a b"))
        pieces = [_piece(names.get(token, ""), byte_level) for token in range(known_tokens)]
        return cls(tokenizer, pieces)

    def split(self, data: bytes, max_tokens: int) -> TokenizedBytes:
        """Tokenize as much of the data as `max_tokens` tokens cover."""
        ids: list[int] = []
        literal_offsets: list[int] = []
        done = 0
        for token, end in self._proposals(data):
            piece = self.pieces[token] if token < len(self.pieces) else b""
            found = data.find(piece, done, max(end, done + len(piece))) if piece else -1
            if found >= 0:
                literal_offsets.extend(range(done, found))
                ids.append(token)
                done = found + len(piece)
                if len(ids) == max_tokens:
                    data = data[:done]
                    break
        literal_offsets.extend(range(done, len(data)))
        literals = np.frombuffer(data, np.uint8)[literal_offsets].astype(np.int32)
        return TokenizedBytes(
            len(data), np.array(ids, np.intp), np.array(literal_offsets, np.int32), literals
        )

    def join(self, tokenized: TokenizedBytes) -> bytes:
        """The bytes. It raises ValueError if the tokens do not fill the offsets that are left."""
        data, left = np.empty(tokenized.size, np.uint8), np.ones(tokenized.size, bool)
        data[tokenized.literal_offsets], left[tokenized.literal_offsets] = tokenized.literals, False
        text = b"".join(self.pieces[token] for token in tokenized.ids.tolist())
        if len(text) != left.sum():
            raise ValueError("the tokens spell another number of bytes")
        data[left] = np.frombuffer(text, np.uint8)
        return data.tobytes()

    def _proposals(self, data: bytes) -> list[tuple[int, int]]:
        """The tokenizer's tokens, each with the offset of the byte that it claims to end at."""
        text = data.decode(errors="surrogateescape")
        ids, ends = self.tokenizer.encode(_UNDECODED.sub("\ufffd", text))
        offsets = np.cumsum([0, *(len(each.encode(errors="surrogateescape")) for each in text)])
        return list(zip(ids.tolist(), offsets[ends].tolist(), strict=True))


def _piece(name: str, byte_level: bool) -> bytes:
    if byte_level and all(character in _BYTES for character in name):
        return bytes(map(_BYTES.__getitem__, name))
    if byte := _BYTE_TOKEN.fullmatch(name):
        return bytes.fromhex(byte[1])
    return name.replace("▁", " ").encode()
