"""Encode and decode a whole file: which parts the model codes, and how they are batched."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, groupby, islice
from typing import TYPE_CHECKING

from crossent.coding.compression import container
from crossent.coding.compression.container import (
    File,
    Header,
    ModelIdentity,
    Remainder,
    Segment,
    chunks,
    read,
    read_remainder,
    remainder_of,
    scratch,
    size_of,
    xz_cost,
)
from crossent.coding.compression.result import Compression, SegmentTotals
from crossent.errors import CompressionError
from crossent.lm.source import choose_context
from crossent.report.progress import progress_bar

if TYPE_CHECKING:
    from crossent.coding.compression.predictor import Predictor
    from crossent.coding.compression.segments import CodedSegment

SEGMENT_TOKENS = 768
# A block of this many bytes is text if at most an eighth are control codes or invalid UTF-8.
_TEXT_BLOCK = 256
_CONTROLS = bytes({*range(32), 127} - {*b"\t\n\f\r\x1b"})
# How many earlier bytes xz may refer to, when its cost for a segment is estimated.
_LOOK_BACK = 2**15
_MAX_SKIP = 2**18
# Naming a model takes more than this, so it cannot help a smaller file.
_MIN_BYTES = 16

CACHE_BYTES, MAX_STREAMS = 9 * 2**28, 256
"""By default, a batch has as many streams as keep the KV cache within 2.25 GiB."""
# Segments are sorted by length in pools of this many, so that a batch's streams end together.
_POOL = 1024

Load = Callable[[ModelIdentity], "Predictor"]


def encode(
    original: File, out: File, load: Callable[[], "Predictor"], context: int | None, progress: bool
) -> Compression:
    """Write the smaller of two files: with the segments where the model beats xz, or none."""
    size = size_of(original)
    container.check_size(size)
    header = Header(size, container.checksum(original))
    with remainder_of(original, progress) as whole, scratch() as records, scratch() as gaps:
        plain = Compression.of(
            header, SegmentTotals(), _file_size(header, 0, whole), whole.size, whole.xz_size
        )
        texts = _text_ranges(original)
        if whole.size > _MIN_BYTES and (first := next(texts, None)):
            predictor = load()
            limits = [(predictor.max_context, predictor.identity.name)]
            context = choose_context(context, SEGMENT_TOKENS, limits, CompressionError)
            with progress_bar(size, progress, "Compressing") as advance:
                found = _encode_segments(
                    original, chain([first], texts), predictor, context, advance
                )
                totals = _write_segments(found, original, records, gaps, context, whole.size)
            modelled = Header(size, header.checksum, totals.segments, context, predictor.identity)
            with remainder_of(gaps, progress) as rest:
                total = _file_size(modelled, size_of(records), rest)
                if totals.segments and total < plain.compressed_bytes:
                    _write(out, modelled, chunks(records, 0, size_of(records)), rest)
                    return Compression.of(modelled, totals, total, rest.size, whole.xz_size)
        _write(out, header, [], whole)
        return plain


def _file_size(header: Header, records: int, rest: Remainder) -> int:
    return len(header.packed()) + records + 1 + rest.size + container.CRC_BYTES


def _write(out: File, header: Header, records: Iterable[bytes], rest: Remainder) -> None:
    out.writelines(chain([header.packed()], records, rest.packed()))
    container.append_crc(out)


def _text_ranges(original: File) -> Iterator[range]:
    """The parts of the file that look like text."""

    def is_text(start: int) -> bool:
        block = read(original, start, _TEXT_BLOCK)
        plain = block.translate(None, _CONTROLS).decode(errors="ignore").encode()
        return len(block) - len(plain) <= _TEXT_BLOCK // 8 and 2 * len(plain) > len(block)

    size, start = size_of(original), 0
    for text, blocks in groupby(map(is_text, range(0, size, _TEXT_BLOCK))):
        end = min(start + sum(_TEXT_BLOCK for _ in blocks), size)
        if text:
            yield range(start, end)
        start = end


def _encode_segments(
    original: File,
    texts: Iterator[range],
    predictor: "Predictor",
    context: int,
    advance: Callable[[float], None],
) -> Iterator["CodedSegment"]:
    """The segments that the model codes in fewer bytes than xz would.

    The model is a thousand times slower than xz, so it backs off where it keeps losing.
    """
    start, lost, won_to = 0, 0, -1
    for text in texts:
        advance(max(text.start - start, 0))
        start = max(start, text.start)
        while start < text.stop:
            data = read(
                original, start, min(container.BYTES_PER_TOKEN * context, text.stop - start)
            )
            size, coded = _try_segment(original, start, data, predictor, context, start == won_to)
            step = size if coded else size + min(lost // 4, _MAX_SKIP)
            start, lost = start + step, 0 if coded else lost + step
            advance(step)
            if coded:
                won_to = start
                yield coded


def _try_segment(
    original: File, start: int, data: bytes, predictor: "Predictor", context: int, winning: bool
) -> tuple[int, "CodedSegment | None"]:
    """The next segment's size in bytes, and its code if that beats xz."""
    from crossent.coding.compression import segments

    tokenized = predictor.tokenizer.split(data, context)
    # If the model coded everything up to this last segment, xz would get it with no history.
    seen = 0 if winning and tokenized.size == len(data) else min(start, _LOOK_BACK)
    before = read(original, start - seen, seen)
    xz_size, tokens = xz_cost(before, data[: tokenized.size]), len(tokenized.ids)
    if (
        not tokens
        or tokens / container.TOKENS_PER_CODE_BYTE + 2 * len(tokenized.literals) >= xz_size
    ):
        return tokenized.size, None
    coded = segments.encode(predictor, tokenized, start)
    wins = coded and len(coded.segment.packed(start, context)) < xz_size
    return tokenized.size, coded if wins else None


def _write_segments(
    found: Iterator["CodedSegment"],
    original: File,
    records: File,
    gaps: File,
    context: int,
    limit: int,
) -> SegmentTotals:
    """Write the segments, and the gaps between them. Gives up past `limit` bytes of code."""
    totals, end = SegmentTotals(), 0
    for segment, bits in found:
        records.write(segment.packed(end, context))
        if records.tell() > limit:
            return SegmentTotals()
        gaps.writelines(chunks(original, end, segment.offset))
        totals, end = totals + SegmentTotals.of(segment, bits), segment.end
    gaps.writelines(chunks(original, end, size_of(original) if totals.segments else 0))
    return totals


def decode(
    file: File, out: File, load: Load, batch_size: int | None, progress: bool
) -> Compression:
    """Write the original to an empty file, whose contents are invalid if this raises."""
    header = container.read_header(file)
    first = file.tell()
    # All that can be checked without the model comes first.
    totals = sum(
        map(SegmentTotals.of, container.read_segments(file, header, first)), SegmentTotals()
    )
    after_kind = file.tell() + 1
    stored_bytes = size_of(file) - container.CRC_BYTES - after_kind
    with scratch() as rest:
        rest.writelines(read_remainder(file, stored_bytes, header.size - totals.size))
        end = used = 0
        if header.model:
            predictor = _matched(load(header.model), header)
            segments = container.read_segments(file, header, first)
            with progress_bar(totals.tokens, progress, "Decompressing") as advance:
                for segment, text, bits in _decode_segments(
                    segments, predictor, batch_size, advance
                ):
                    gap = segment.offset - end
                    out.writelines(chunks(rest, used, used + gap))
                    out.write(text)
                    end, used, totals = segment.end, used + gap, totals + SegmentTotals(bits=bits)
        out.writelines(chunks(rest, used, size_of(rest)))
    if container.checksum(out) != header.checksum:
        raise (
            container.drift_error()
            if header.model
            else container.damage_error("its checksum is wrong")
        )
    return Compression.of(header, totals, size_of(file), stored_bytes, None)


def _matched(predictor: "Predictor", header: Header) -> "Predictor":
    """Check that the model is the one that the header names, and use the file's start token."""
    needed, found = header.model, predictor.identity
    assert needed
    if needed.fingerprint != found.fingerprint:
        raise CompressionError(
            f"it needs the model {needed}, and {found} has other weights or tokens "
            f"(its fingerprint is {found.fingerprint.hex()}, not {needed.fingerprint.hex()})"
        )
    if needed.start >= len(predictor.tokenizer.pieces):
        raise container.damage_error("its start token is not one of the model's")
    if header.context > predictor.max_context:
        raise container.damage_error("its segments are longer than the model can read")
    return predictor.starting_with(needed.start)


def _decode_segments(
    records: Iterator[Segment],
    predictor: "Predictor",
    batch_size: int | None,
    advance: Callable[[float], None],
) -> Iterator[tuple[Segment, bytes, float]]:
    """Each segment in order, with its bytes and its surprise in bits."""
    from crossent.coding.compression import segments

    max_tokens = CACHE_BYTES // max(predictor.bytes_per_token(), 1)
    while pool := sorted(islice(records, _POOL), key=lambda each: -each.tokens):
        done: list[tuple[Segment, bytes, float]] = []
        while pool:
            count = _batch_size(
                pool, batch_size or min(max_tokens // pool[0].tokens or 1, MAX_STREAMS)
            )
            batch, pool = pool[:count], pool[count:]
            done += zip(batch, *segments.decode(predictor, batch, advance), strict=True)
        yield from sorted(done)


def _batch_size(pool: list[Segment], limit: int) -> int:
    """How many of the longest segments to decode together.

    A finished stream still occupies its row, so a batch stops before it would be half padding.
    """
    filled = accumulate(each.tokens for each in pool[:limit])
    return sum(2 * tokens >= count * pool[0].tokens for count, tokens in enumerate(filled, 1))
