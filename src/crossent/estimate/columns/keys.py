"""A column's cells as 64-bit keys, which sort as numbers do, then missing cells, then texts.

A number's key is its bit pattern. Missing cells and the hashes of texts take the patterns of NaN.
So clearing a key's low bits merges neighbouring numbers, and pools texts at random.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
# Only a text that matches can be a number or a word for missing. It is quicker than parsing.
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
    numbers = None if pa.types.is_boolean(column.cells.type) else plain_numbers(column.cells)
    if numbers is not None and not _is_too_long(column, numbers).any():
        return Keys(keys_of(numbers), _are_whole(numbers), from_texts([]), np.empty(0, np.int64))
    labels = column.labels()
    distinct = replace(column, cells=labels.texts)
    numbers, is_text = np.full(len(labels.texts), np.nan), np.ones(len(labels.texts), bool)
    likely = np.flatnonzero(_matches(labels.texts, _MAY_BE_NUMBER) | distinct.equals(""))
    candidates = replace(distinct, cells=labels.texts.take(from_numpy(likely)))
    numbers[likely], unreadable = candidates.try_numbers()
    is_text[likely] = _is_too_long(candidates, numbers[likely])
    if unreadable is not None:
        is_text[likely] |= unreadable
    texts = _lower_booleans(labels.texts.filter(from_numpy(is_text)))
    hashes = DictionaryEncoded(labels.codes, texts).hashes()
    keys = keys_of(numbers).copy()
    # The last 12 bits stay clear, as those of a small integer do.
    keys[is_text] = text_keys = (hashes >> np.uint64(25) << np.uint64(12)).view(
        np.int64
    ) | FIRST_TEXT
    is_used = np.bincount(labels.codes, minlength=len(keys)) > 0
    return Keys(keys[labels.codes], _are_whole(numbers[is_used & ~is_text]), texts, text_keys)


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


def _lower_booleans(texts: pa.Array) -> pa.Array:
    """Each format has its own spelling of true and false."""
    if not np.isin(np.diff(text_bytes(texts)[1]), (4, 5)).any():
        return texts
    return pc.if_else(pc.is_in(texts, from_texts(_BOOLEANS)), pc.ascii_lower(texts), texts)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, pattern), bool)
