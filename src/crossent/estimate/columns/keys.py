"""A column's cells as 64-bit keys, which sort as numbers do, then missing cells, then texts.

A number's key is its bit pattern. Missing cells and the hashes of texts take the patterns of NaN.
So clearing a key's low bits merges neighbouring numbers, and pools texts at random. A date is
the number of days since 1970.
"""

from dataclasses import replace
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from crossent import literals
from crossent.estimate.columns.spellings import DATE, matches, plain_days, spelled_numbers
from crossent.estimate.special import Integers
from crossent.stats.intervals import Floats
from crossent.tables import Column
from crossent.tables.buffers import from_numpy, from_texts, text_bytes
from crossent.tables.columns import hash_texts, plain_numbers

MISSING = 0x7FF4 << 48
FIRST_TEXT = 0x7FF8 << 48
MAX_SHIFT = 50
"""Clearing more bits than these would merge infinity, missing cells and texts."""
_MAGNITUDE = (1 << 63) - 1
MAX_INTEGER = 2.0**53
"""A float cannot tell longer integers from their neighbours, so their keys end in a hash."""
HASHED = (1 << 24) - 1
_PROBE = 256
_FIRST_COMBINING_BYTE = 0xCC
_MAY_BE_NUMBER = rf"(?i)^([^a-df-z]*|.{{1,4}}|false|[-+−]?infinity)$|{DATE}"
_TYPES = {"float32": pa.float32(), "booleans": pa.bool_()}
_STARTS_MONTH = np.isin(np.arange(256), list(b"JFMASOND"))


class Keys(NamedTuple):
    """Each cell's key.

    Attributes:
        whole: Whether the numbers are all integers.
        texts: The texts and long integers, whose keys are `text_keys`.
        traits: Any of `float32`, `booleans`, `dates`, and `thousands` if 1,234 was a guess.
    """

    keys: Integers
    whole: bool
    texts: pa.Array
    text_keys: Integers
    traits: frozenset[str]


def read_keys(column: Column) -> Keys:
    """The keys of a column's cells, which are the same in any format."""
    traits = {trait for trait, kind in _TYPES.items() if column.cells.type == kind}
    if (numbers := plain_days(column.cells)) is not None:
        traits.add("dates")
    else:
        numbers = _plain(column.cells)
    if numbers is not None and not _is_too_long(column, numbers).any():
        keys = keys_of(numbers)
        return Keys(keys, _are_whole(numbers), from_texts([]), keys[:0], frozenset(traits))
    # Encoding saves work only where texts repeat.
    if column.is_nested or len(column[:_PROBE].labels().texts) < _PROBE:
        labels = column.labels()
        codes, distinct = labels.codes, replace(column, cells=labels.texts)
    else:
        codes, distinct = None, replace(column, cells=column.text())
    numbers, is_text = np.full(len(distinct.cells), np.nan), np.ones(len(distinct.cells), bool)
    is_long = ~is_text
    if len(likely := _likely_numbers(distinct.cells)):
        candidates = replace(distinct, cells=distinct.cells.take(from_numpy(likely)))
        numbers[likely], is_text[likely], traits = spelled_numbers(candidates)
        is_long[likely] = _is_too_long(candidates, numbers[likely])
    is_text |= is_long & np.isinf(numbers)
    is_named = is_text | is_long
    texts = distinct.cells if is_named.all() else distinct.cells.filter(from_numpy(is_named))
    texts = _normalised(texts)
    hashes = (hash_texts(texts) >> np.uint64(25)).view(np.int64)
    # The last 12 bits stay clear, as those of a small integer do.
    keys = text_keys = hashes << 12 | FIRST_TEXT
    if not is_text.all():
        keys = keys_of(numbers).copy()
        long_keys = keys[is_named] & ~HASHED | hashes & HASHED
        keys[is_named] = text_keys = np.where(is_text[is_named], text_keys, long_keys)
        numbers = numbers if codes is None else numbers[codes]
    keys = keys if codes is None else keys[codes]
    return Keys(
        keys, bool(is_text.all()) or _are_whole(numbers), texts, text_keys, frozenset(traits)
    )


def _plain(cells: pa.Array) -> Floats | None:
    """The fast path, for plain numbers and gaps. Arrow's cast would fail at a gap in text."""
    if cells.type != pa.string() or cells.null_count:
        return plain_numbers(cells)
    if len(cells) > _PROBE and _plain(cells[:_PROBE]) is None:
        return None
    first, lengths = _first_bytes(cells)
    is_gap = (lengths == 0) | (lengths <= 4) & (first > ord("9"))
    if is_gap.any():
        is_gap[is_gap] = matches(cells.filter(from_numpy(is_gap)), literals.MISSING)
        cells = cells.take(from_numpy(np.arange(len(cells)), valid=~is_gap))
    return plain_numbers(cells)


def _likely_numbers(texts: pa.Array) -> Integers:
    """The places of the texts that may be numbers, dates or gaps. This is quicker than parsing."""
    first, lengths = _first_bytes(texts)
    letter = first | 0x20
    is_word = (lengths > 5) & (letter >= ord("a")) & (letter <= ord("z")) & (letter != ord("i"))
    others = np.flatnonzero(~is_word | _STARTS_MONTH[first])
    return np.extract(matches(texts.take(from_numpy(others)), _MAY_BE_NUMBER), others)


def _first_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each text's first byte, which for an empty one is arbitrary, and its length."""
    data, bounds = text_bytes(texts)
    first = (data if len(data) else np.zeros(1, np.uint8)).take(bounds[:-1], mode="clip")
    return first, np.diff(bounds)


def keys_of(numbers: Floats) -> Integers:
    """The keys of numbers, of which NaN is missing.

    >>> numbers_of(np.sort(keys_of(np.array([2.0, -np.inf, -0.0, -1.5]))))
    array([-inf, -1.5,  0. ,  2. ])
    """
    keys = numbers.view(np.int64)
    if keys.min(initial=0) < 0:
        signs = keys >> 63
        keys = keys & _MAGNITUDE
        keys ^= signs
        keys -= signs
    return np.where(is_nan, MISSING, keys) if (is_nan := np.isnan(numbers)).any() else keys


def numbers_of(keys: Integers) -> Floats:
    """The numbers among some keys."""
    keys = keys[keys < MISSING]
    return np.copysign(np.abs(keys).view(np.float64), keys)


def _are_whole(numbers: Floats) -> bool:
    return not any((np.floor(each) < each).any() for each in (numbers[:16], numbers))


def _is_too_long(column: Column, numbers: Floats) -> np.ndarray:
    is_long = np.abs(numbers) >= MAX_INTEGER
    if is_long.any():
        is_float = pa.types.is_floating(column.cells.type)
        is_long &= not is_float and matches(column.text(), r"^-?\d+$")
    return np.asarray(is_long)


def _normalised(texts: pa.Array) -> pa.Array:
    """Texts with composed accents, and ASCII for full-width forms."""
    if text_bytes(texts)[0].max(initial=0) < _FIRST_COMBINING_BYTE:
        return texts
    composed = (normalize("NFC", text) for text in texts.to_pylist())
    return from_texts([text.translate(literals.FULL_WIDTH) for text in composed])
