"""Encode and decode one segment: its tokens under the model, and then its literal bytes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from crossent.coding.compression import decisions
from crossent.coding.compression.container import Segment, drift_error
from crossent.coding.compression.decisions import stream
from crossent.coding.compression.predictor import Predictor
from crossent.coding.compression.tokenizer import TokenizedBytes


class CodedSegment(NamedTuple):
    """A segment, and its ideal length: the tokens' surprise, plus 8 bits for each literal."""

    segment: Segment
    bits: float


def encode(predictor: Predictor, tokenized: TokenizedBytes, offset: int) -> CodedSegment | None:
    """Code a segment, or return None if it might not decode on another machine."""
    path, encoder = predictor.path(tokenized.ids), stream.queue.RangeEncoder()
    if path is None or not decisions.encode(encoder, path):
        return None
    encoder.encode(tokenized.literal_offsets, stream.model.Uniform(tokenized.size + 1))
    encoder.encode(tokenized.literals, stream.model.Uniform(256))
    code = encoder.get_compressed().astype("<u4").tobytes()
    segment = Segment(offset, tokenized.size, len(tokenized.ids), len(tokenized.literals), code)
    return CodedSegment(segment, float(path.bits.sum()) + 8 * segment.literals)


def decode(
    predictor: Predictor, segments: Sequence[Segment], advance: Callable[[float], None]
) -> tuple[list[bytes], list[float]]:
    """Decode a batch of segments, sorted longest first, to their bytes and surprise in bits."""
    codes = (np.frombuffer(each.code, "<u4").astype(np.uint32) for each in segments)
    decoders = [stream.queue.RangeDecoder(code) for code in codes]
    decoder, lengths = decisions.Decoder(decoders), np.array([each.tokens for each in segments])
    ids = np.full((len(segments), lengths[0] + 1), predictor.identity.start)
    bits = np.array([8.0 * each.literals for each in segments])
    with predictor.incremental(lengths[0]) as step:
        for position in range(lengths[0]):
            active = int((lengths > position).sum())
            probabilities = step(ids[:, position])[:active]
            with _drift_errors():
                ids[:active, position + 1], path = decoder.next(probabilities)
                if ids[:, position + 1].max() >= len(predictor.tokenizer.pieces):
                    raise ValueError("no such token")
            bits[:active] += path.bits
            advance(active)
    texts = []
    for (_, size, tokens, literals, _), row, coder in zip(segments, ids, decoders, strict=True):
        with _drift_errors():
            literal_offsets = coder.decode(stream.model.Uniform(size + 1), literals)
            values = coder.decode(stream.model.Uniform(256), literals)
            texts.append(
                predictor.tokenizer.join(
                    TokenizedBytes(size, row[1:][:tokens], literal_offsets, values)
                )
            )
    return texts, bits.tolist()


@contextmanager
def _drift_errors() -> Iterator[None]:
    """Report the errors of a desynchronised decoder as drift. Constriction's is an assertion."""
    try:
        yield
    except (AssertionError, IndexError, ValueError) as error:
        raise drift_error() from error
