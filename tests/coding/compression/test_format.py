"""The format stays what docs/format.md says, and a file from each version still opens."""

import hashlib
import io
import lzma
import os
import subprocess
import sys
import zlib
from fractions import Fraction
from pathlib import Path

import pytest

pytest.importorskip("transformers")
pytest.importorskip("constriction")

import torch
from compressing import TEXT, compress
from tiny_models import log_probabilities, tokenizer, trained
from transformers.convert_slow_tokenizer import bytes_to_unicode

PINNED = Path(__file__).with_name("format-1.xent")
PINNED_ORIGINAL = (
    b"A model that is seldom surprised needs few bits to say what happened. This file keeps\r\n"
    b"that promise in the first format, and every later version of the program must open it,\r\n"
    b"on any machine, and give back the very same bytes.\r\n".ljust(256)
    + bytes(512)
    + b"It holds a byte that is not UTF-8, as in caf\xe9, and a string that looks like a token, "
    + "<|endoftext|>, as well as a price of 3 € and zeros that the model never sees.\n".encode()
    + b"There are two segments, so that they can be decoded together or one after the other."
)
ELSEWHERE = {
    "OMP_NUM_THREADS": "1",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
}


def test_the_pinned_file_is_the_one_that_was_released():
    assert hashlib.sha256(PINNED.read_bytes()).hexdigest()[:16] == "b0d051c4a598f4d5"


def test_the_pinned_file_opens_with_other_arithmetic():
    """With the default model, which is downloaded on first use."""
    command = [sys.executable, "-m", "crossent", "decompress", PINNED, "-o", "-"]
    done = subprocess.run(command, env=os.environ | ELSEWHERE, capture_output=True)
    assert (done.stderr, done.stdout) == (b"", PINNED_ORIGINAL)


class RangeDecoder:
    def __init__(self, code):
        self.words = iter(
            int.from_bytes(code[at : at + 4], "little") for at in range(0, len(code), 4)
        )
        self.range, self.value = 2**64 - 1, next(self.words, 0) << 32 | next(self.words, 0)

    def read(self, starts):
        scale, ends = self.range >> 24, [*starts[1:], 2**24]
        symbol = max(at for at, start in enumerate(starts) if start <= self.value // scale)
        self.value -= scale * starts[symbol]
        self.range = scale * (ends[symbol] - starts[symbol])
        if self.range < 2**32:
            self.range, self.value = self.range << 32, self.value << 32 | next(self.words, 0)
        return symbol

    def uniform(self, count):
        return self.read([each * (2**24 // count) for each in range(count)])


def number(file):
    byte = file.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * number(file)


def start_of_one(cell, shift):
    first = cell - (cell + shift) % 256
    m = max(first, 0) + min(first + 256, 1536)
    return int((1 - Fraction(m**3, m**3 + (3072 - m) ** 3)) * (2**24 - 2)) + 1


def tokens(coder, start, count):
    ids = [start]
    for place in range(count):
        p = log_probabilities(trained(), ids)[-1].exp().clamp_min(2**-60).tolist()
        depth = (len(p) - 1).bit_length()
        if place % 32 == 0:
            size = 32 * depth
            shifts = iter(
                hashlib.shake_128(b"crossent").digest((coder.uniform(1024) + 1) * size)[-size:]
            )
        token = 0
        for half in (2**height for height in reversed(range(depth))):
            zero, one = (sum(p[at : at + half]) or 2**-60 for at in (token, token + half))
            cell = min(int(1536 / (1 + (zero / one) ** (1 / 3))), 1535)
            token += half * coder.read([0, start_of_one(cell, next(shifts))])
        ids.append(token)
    return ids[1:]


def test_a_decoder_written_from_the_manual_opens_a_file():
    original = TEXT[:700].replace(b"mat", b"m\xe4t", 2) + bytes(900) + TEXT[700:1300]
    blob = compress(original)
    file = io.BytesIO(blob[:-4])
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    names = tokenizer().convert_ids_to_tokens(range(len(tokenizer())))
    pieces = [bytes(map(byte_of.get, name)) for name in names]
    weights = torch.cat([each.detach().flatten() for each in trained().parameters()])
    total = (weights.view(torch.int32).long() % 2**32).sum().item()
    described = " ".join([str(len(weights)), str(total), *(each.hex() for each in pieces)])

    assert blob[-4:] == zlib.crc32(blob[:-4]).to_bytes(4, "little")
    assert (file.read(5), number(file)) == (b"\x89XNT\x01", len(original))
    assert file.read(16) == hashlib.sha256(original).digest()[:16]
    count = number(file)
    assert [file.read(number(file)) for _ in range(2)] == [b"LlamaForCausalLM", b""]
    assert file.read(8) == hashlib.sha256(described.encode()).digest()[:8]
    start, context, parts, all_literals = number(file), number(file), [], 0
    for _ in range(count):
        gap, size, unused, literals, words = (number(file) for _ in range(5))
        coder = RangeDecoder(file.read(4 * words))
        text = bytearray(b"".join(pieces[each] for each in tokens(coder, start, context - unused)))
        for place in [coder.uniform(size + 1) for _ in range(literals)]:
            text.insert(place, coder.uniform(256))
        parts.append((gap, text))
        all_literals += literals
    assert (file.read(1), all_literals > 1, count > 3) == (b"\1", True, True)
    rest = io.BytesIO(lzma.decompress(file.read()))
    assert b"".join(rest.read(gap) + text for gap, text in parts) + rest.read() == original


def test_constriction_rounds_every_bin_as_the_format_says():
    from crossent.coding.compression import decisions

    for last, model in enumerate(decisions._models()):
        cell = min(last, 1535)
        edge = start_of_one(cell, 255 - last)
        for quantile, digit in (edge - 1, 0), (edge, 1):
            point = quantile * (2**40 - 1)
            words = torch.tensor(divmod(point, 2**32)).numpy().astype("uint32")
            assert decisions.stream.queue.RangeDecoder(words).decode(model) == digit, last
