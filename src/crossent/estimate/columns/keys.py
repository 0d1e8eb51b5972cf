"""A column's cells as 64-bit keys, which sort as numbers do, then missing cells, then texts.

A number's key is its bit pattern. Missing cells and the hashes of texts take the patterns of NaN.
So clearing a key's low bits merges neighbouring numbers, and pools texts at random.
"""

from dataclasses import replace
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent import literals
from crossent.estimate.special import Integers
from crossent.stats.intervals import Floats
from crossent.tables import Column, DictionaryEncoded
from crossent.tables.buffers import from_numpy, from_texts, text_bytes, to_numpy
from crossent.tables.columns import plain_numbers

MISSING = 0x7FF4 << 48
FIRST_TEXT = 0x7FF8 << 48
MAX_SHIFT = 50
"""Clearing more bits than these would merge infinity, missing cells and texts."""
_MAGNITUDE = (1 << 63) - 1
# A float cannot tell longer integers from their neighbours, so they are taken as texts.
_MAX_INTEGER = 2.0**53
_PROBE = 256
_FIRST_COMBINING_BYTE = 0xCC
_MAY_BE_NUMBER = r"(?i)^([^a-df-z]*|.{1,4}|[-+−]?infinity)$"
_BOOLEANS = ("True", "TRUE", "False", "FALSE")


class Keys(NamedTuple):
    """Each cell's key, whether the numbers are all integers, and the texts with their own keys."""

    keys: Integers
    whole: bool
    texts: pa.Array
    text_keys: Integers


def read_keys(column: Column) -> Keys:
    """Each cell is read by itself, so its key is the same in any batch and any format."""
    numbers = None if pa.types.is_boolean(column.cells.type) else _plain(column.cells)
    if numbers is not None and not _is_too_long(column, numbers).any():
        return Keys(keys_of(numbers), _are_whole(numbers), from_texts([]), np.empty(0, np.int64))
    # Encoding saves work only where texts repeat.
    if column.is_nested or len(column[:_PROBE].labels().texts) < _PROBE:
        labels = column.labels()
    else:
        labels = DictionaryEncoded(np.arange(len(column.cells)), column.text())
    distinct = replace(column, cells=labels.texts)
    numbers, is_text = np.full(len(labels.texts), np.nan), np.ones(len(labels.texts), bool)
    likely = _likely_numbers(labels.texts)
    candidates = replace(distinct, cells=labels.texts.take(from_numpy(likely)))
    numbers[likely], unreadable = candidates.try_numbers()
    is_text[likely] = _is_too_long(candidates, numbers[likely])
    if unreadable is not None:
        is_text[likely] |= unreadable
    texts = _normalised(labels.texts.filter(from_numpy(is_text)))
    hashes = DictionaryEncoded(labels.codes, texts).hashes()
    keys = keys_of(numbers).copy()
    # The last 12 bits stay clear, as those of a small integer do.
    keys[is_text] = text_keys = (hashes >> np.uint64(25) << np.uint64(12)).view(
        np.int64
    ) | FIRST_TEXT
    is_used = np.bincount(labels.codes, minlength=len(keys)) > 0
    return Keys(keys[labels.codes], _are_whole(numbers[is_used & ~is_text]), texts, text_keys)


def _plain(cells: pa.Array) -> Floats | None:
    """The fast path, for plain numbers and gaps. Arrow's cast would fail at a gap in text."""
    if cells.type != pa.string() or cells.null_count:
        return plain_numbers(cells)
    if len(cells) > _PROBE and _plain(cells[:_PROBE]) is None:
        return None
    first, lengths = _first_bytes(cells)
    is_gap = (lengths == 0) | (lengths <= 4) & (first > ord("9"))
    if is_gap.any():
        is_gap[is_gap] = _matches(cells.filter(from_numpy(is_gap)), literals.MISSING)
        cells = cells.take(from_numpy(np.arange(len(cells)), valid=~is_gap))
    return plain_numbers(cells)


def _likely_numbers(texts: pa.Array) -> Integers:
    """The positions of the texts that may be numbers or missing. This is quicker than parsing."""
    first, lengths = _first_bytes(texts)
    letter = first | 0x20
    is_word = (lengths > 4) & (letter >= ord("a")) & (letter <= ord("z")) & (letter != ord("i"))
    others = np.flatnonzero(~is_word)
    return np.extract(_matches(texts.take(from_numpy(others)), _MAY_BE_NUMBER), others)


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
    is_long = np.abs(numbers) >= _MAX_INTEGER
    if is_long.any():
        is_float = pa.types.is_floating(column.cells.type)
        is_long &= not is_float and _matches(column.text(), r"^-?\d+$")
    return np.asarray(is_long)


def _normalised(texts: pa.Array) -> pa.Array:
    """Texts with composed accents, ASCII for full-width forms, and one spelling of booleans."""
    data, bounds = text_bytes(texts)
    if data.max(initial=0) >= _FIRST_COMBINING_BYTE:
        composed = (normalize("NFC", text) for text in texts.to_pylist())
        texts = from_texts([text.translate(literals.FULL_WIDTH) for text in composed])
        bounds = text_bytes(texts)[1]
    if not np.isin(np.diff(bounds), (4, 5)).any():
        return texts
    return pc.if_else(pc.is_in(texts, from_texts(_BOOLEANS)), pc.ascii_lower(texts), texts)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, pattern), bool)
