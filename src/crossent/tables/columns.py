"""A column's cells as numbers, lists of numbers or labels, however people spell them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.distributions import check_weights
from crossent.errors import TableError
from crossent.literals import (
    MISSING,
    NUMBER,
    NUMBER_SPELLINGS,
    parse_fraction,
    parse_number,
    with_ascii_digits,
)
from crossent.tables.buffers import from_numpy, from_texts, text_bytes, to_numpy

# Integers from 0 to below this are their own codes in a dictionary encoding.
_MAX_DIRECT_CODE = 100
_HALF_OPEN_INTERVAL = r"^\([^,]*,[^,]*\]$|^\[[^,]*,[^,]*\)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
_THOUSANDS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


@dataclass(frozen=True)
class DictionaryEncoded:
    """A dictionary-encoded column.

    Attributes:
        codes: For each row, the index of its text.
        texts: The distinct texts, some of which may be unused.
    """

    codes: NDArray[np.intp]
    texts: pa.Array

    @cached_property
    def names(self) -> list[str]:
        """The distinct texts. An empty cell is the empty string."""
        return list(self.texts.to_pylist())

    def hashes(self) -> NDArray[np.uint64]:
        """A 64-bit hash of each distinct text, the same in every batch and process."""
        return hash_texts(self.texts)


def hash_texts(texts: pa.Array) -> NDArray[np.uint64]:
    """A 64-bit hash of each Arrow string."""
    data, bounds = text_bytes(texts)
    # A text's hash is a sum over its words of 8 bytes, each with the length that is left.
    words = (np.diff(bounds) + 7) >> 3
    first = np.concatenate([[0], words.cumsum()])
    start = 8 * np.arange(first[-1]) + np.repeat(bounds[:-1] - 8 * first[:-1], words)
    left = np.repeat(bounds[1:], words) - start
    at_each_byte = np.ndarray(len(data), "<u8", np.pad(data, (0, 8)), strides=(1,))
    content = at_each_byte[start] << np.maximum(64 - 8 * left, 0).view(np.uint64)
    terms = hash64(hash64(content) + left.view(np.uint64))
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.asarray(np.diff(running[first]))


def hash64(numbers: Any) -> Any:
    """Hash integers to uniform 64-bit values, by two rounds of multiply and xorshift."""
    bits = np.uint64(numbers) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(32)


@dataclass(frozen=True)
class Column:
    """The cells of one column in a batch, and where they came from.

    Attributes:
        name: The column's name.
        cells: The values, in the Arrow type that they were read in.
        source: What errors call the file or frame.
        rows: Each cell's row number in that source, from 1.
    """

    name: str
    cells: pa.Array
    source: str
    rows: NDArray[np.int64]

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, cells=self.cells[rows], rows=self.rows[rows])

    def take(self, positions: NDArray[np.intp]) -> Self:
        """The cells at some positions."""
        is_encoded = pa.types.is_dictionary(self.cells.type)
        cells = self.cells if is_encoded else _to_supported_type(self.cells)
        cells = cells.take(from_numpy(positions))
        return replace(self, cells=cells, rows=self.rows[positions])

    @property
    def is_nested(self) -> bool:
        """Whether the cells are lists or the like, and not single values."""
        return bool(pa.types.is_nested(self.cells.type))

    @property
    def is_whole(self) -> bool:
        """Whether the cells are stored as integers or booleans."""
        return bool(pa.types.is_integer(self.cells.type) or pa.types.is_boolean(self.cells.type))

    def where(self, index: int | np.integer) -> str:
        """The place of a cell, for an error: `row 12 of preds.csv`."""
        return f"row {self.rows[index]} of {self.source}"

    def text(self) -> pa.Array:
        """The cells as Arrow strings, without stray spaces, the .0 of 12.0 or a date's 00:00:00."""
        try:
            return _to_text(self.cells)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise self._nested_error() from None

    def texts(self) -> list[str]:
        """The cells as Python strings. An empty cell is the empty string."""
        return list(self.text().to_pylist())

    def text_at(self, index: int) -> str:
        """The start of one cell, for an error."""
        return self[index : index + 1].texts()[0][:60]

    def equals(self, text: str) -> NDArray[np.bool_]:
        """Which cells read as `text`."""
        return to_numpy(pc.equal(self.text(), from_texts([text])[0]), bool)

    def labels(self) -> DictionaryEncoded:
        """The cells' texts, dictionary-encoded. This is fast when few of them differ."""
        if self.is_nested:
            raise self._nested_error()
        codes, values = _encode(self.cells)
        encoded = replace(self, cells=values).text().dictionary_encode()
        if len(encoded.dictionary) < len(encoded):
            codes = to_numpy(encoded.indices, np.int32).take(codes)
        return DictionaryEncoded(codes.astype(np.intp, copy=False), encoded.dictionary)

    def _nested_error(self) -> TableError:
        return TableError(
            f"column {self.name!r} of {self.source} holds {self.cells.type}, not single values"
        )

    def numbers(self) -> NDArray[np.float64]:
        """The cells as numbers, NaN where missing. Decimal commas and percent signs are read."""
        values, unreadable = self.try_numbers()
        if unreadable is not None and unreadable.any():
            index = int(unreadable.argmax())
            text = self.text_at(index)
            problem = "is not a number"
            for mark, pattern in (("comma", _THOUSANDS), ("point", _THOUSANDS_POINT)):
                if re.match(pattern, text):
                    problem = f"could have a decimal {mark} or a thousands {mark}. "
                    problem += f"Write it without the {mark}"
            raise TableError(f"{self.where(index)}: {text!r} in {self.name!r} {problem}")
        return values

    def try_numbers(self) -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
        """The cells as numbers or NaN, and a mask of the unreadable ones, or None if none is."""
        if (plain := plain_numbers(self.cells)) is not None:
            return plain, None
        text = self.text()
        spelled = _respell(text)
        readable = ~_ambiguous_marks(text)
        values = plain_numbers(spelled)
        if values is None:
            normalized = _with_ascii_digits(text)
            spelled = _respell(normalized)
            readable = ~_ambiguous_marks(normalized) & _matches(spelled, NUMBER)
            values = np.full(len(text), np.nan)
            values[readable] = plain_numbers(spelled.filter(from_numpy(readable)))
        return values, None if readable.all() else ~readable & ~_matches(text, MISSING)

    def weights(self, *, fractions: bool = False) -> NDArray[np.float64]:
        """The cells as finite numbers of at least 0. With `fractions`, 1/3 is a number."""
        weights = self.fractions() if fractions else self.numbers()
        check_weights(weights, lambda place: f"{self.where(place[0])}: {self.name!r}")
        return weights

    def fractions(self) -> NDArray[np.float64]:
        """As `numbers`, for a column that may also hold quotients such as 1/3."""
        if self.try_numbers()[1] is None:
            return self.numbers()
        # Each quotient is written out, so that the other cells are checked as in any column.
        texts = self.texts()
        for index, text in enumerate(texts):
            if parse_number(text) is None and (value := parse_fraction(text)) is not None:
                texts[index] = text if re.search(r"[1-9]\d*,\d{3}\b", text) else repr(value)
        return replace(self, cells=from_texts(texts)).numbers()

    def holds_lists(self) -> bool:
        """Whether the cells are lists, or text such as `[0.1, 0.9]`."""
        if is_list(self.cells.type):
            return True
        if not _is_text(self.cells.type):
            return False
        if self.cells.type == pa.string() and {*b"[("}.isdisjoint(
            text_bytes(self.cells[:50])[0].tobytes()
        ):
            return False
        text = self[:50].text()
        opens = _matches(text, r"^(array\(|tensor\()?[\[(]\s*([-+.\d]|np\.)")
        return bool((opens & ~_matches(text, _HALF_OPEN_INTERVAL)).any())

    def lists(self, length: int | None = None) -> NDArray[np.float64]:
        """Lists of one `length` as the rows of a matrix. An empty cell gives a row of NaN."""
        cells = self.cells if is_list(self.cells.type) else _split_lists(self.text())
        lengths = to_numpy(pc.list_value_length(cells).cast(pa.int64()), np.int64)
        filled = lengths > 0
        length = length or int(lengths[filled.argmax()])
        if not length:
            raise TableError(f"{self.where(0)}: the lists in {self.name!r} are empty")
        if (uneven := filled & (lengths != length)).any():
            index = uneven.argmax()
            raise TableError(
                f"{self.where(index)}: {self.name!r} lists {lengths[index]} values, not {length}"
            )
        items = cells.flatten()
        values = plain_numbers(items)
        if values is None:
            values = replace(self, cells=items, rows=np.repeat(self.rows, lengths)).numbers()
        if filled.all():
            return values.reshape(-1, length)
        matrix = np.full((len(cells), length), np.nan)
        matrix[filled] = values.reshape(filled.sum(), length)
        return matrix


def plain_numbers(cells: pa.Array) -> NDArray[np.float64] | None:
    """The fast path: the cells as numbers if Arrow can cast every one, and otherwise None."""
    try:
        if _is_text(cells.type):
            cells[:8].cast(pa.float64())  # A failing cast is slow: it writes a message per cell.
        return to_numpy(cells.cast(pa.float64(), safe=False), np.float64, np.nan)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _encode(cells: pa.Array) -> tuple[NDArray[np.integer], pa.Array]:
    """Dictionary-encode the cells. Small integers and single letters need no hash table."""
    if len(cells) and not cells.null_count:
        if pa.types.is_dictionary(cells.type) and len(cells.dictionary) <= len(cells):
            return to_numpy(cells.indices.cast(pa.int64()), np.int64), cells.dictionary
        if pa.types.is_signed_integer(cells.type):
            codes = to_numpy(cells.cast(pa.int64()), np.int64)
            if (high := codes.view(np.uint64).max()) < _MAX_DIRECT_CODE:
                return codes, from_numpy(np.arange(high + 1))
        if cells.type == pa.string():
            letters, bounds = text_bytes(cells)
            if len(letters) == len(cells) and np.diff(bounds).all():
                low, high = letters.min(), letters.max()
                return letters - low, from_texts([*map(chr, range(low, int(high) + 1))])
    encoded = _to_supported_type(cells).dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices, np.int32), encoded.dictionary


def _to_text(cells: pa.Array) -> pa.Array:
    cells = _to_supported_type(cells)
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):  # Arrow would write an id of 10,000,000,000 as 1e+10.
            cells = cells.cast(pa.int64())
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        if pa.types.is_nested(cells.type):
            raise
        # Such as the bytes of a hash or an image.
        text = from_texts(["" if cell is None else str(cell) for cell in cells.to_pylist()])
    if text.null_count:
        text = pc.coalesce(text, from_texts([""])[0])
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return text
    text = pc.utf8_trim_whitespace(text)
    if (text_bytes(text)[0] == ord(".")).any():
        text = pc.replace_substring_regex(text, r"^(-?\d+|[-\d]{10} [:\d]{8})\.0+$", r"\1")
    if (text_bytes(text)[0] == ord(":")).any():
        text = pc.replace_substring_regex(text, r"^([-\d]{10}) 00:00:00$", r"\1")
    return text


def _to_supported_type(cells: pa.Array) -> pa.Array:
    """The cells in a type that all of Arrow's compute functions support."""
    if pa.types.is_dictionary(cells.type):
        return _to_supported_type(cells.dictionary).take(cells.indices)
    if pa.types.is_binary_view(cells.type):
        return cells.cast(pa.large_binary())
    if pa.types.is_float16(cells.type):
        return cells.cast(pa.float32())
    if pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
        return cells.cast(pa.string())
    return cells


def _with_ascii_digits(text: pa.Array) -> pa.Array:
    if text_bytes(text)[0].max(initial=0) < 128:
        return text
    encoded = text.dictionary_encode()
    distinct = from_texts([*map(with_ascii_digits, encoded.dictionary.to_pylist())])
    return distinct.take(encoded.indices)


def _respell(text: pa.Array) -> pa.Array:
    """Rewrite decimal commas, minus signs and percentages, as `parse_number` does."""
    for typed, plain in NUMBER_SPELLINGS:
        text = pc.replace_substring(text, typed, plain)
    return text


def _ambiguous_marks(text: pa.Array) -> NDArray[np.bool_]:
    """Cells such as 1,234 or, where another cell shows that commas mark decimals, 1.234."""
    commas = to_numpy(pc.match_substring(text, ","), bool)
    if not commas.any():
        return commas
    is_decimal = to_numpy(pc.starts_with(text, "0,"), bool).any()
    if not is_decimal and np.array_equal(_matches(text, _THOUSANDS), commas):
        return commas
    has_points = (text_bytes(text)[0] == ord(".")).any()
    return _matches(text, _THOUSANDS_POINT) if has_points else np.zeros(len(text), bool)


def _split_lists(text: pa.Array) -> pa.Array:
    """Split lists, as JSON, Python, NumPy and PyTorch print them, into lists of strings."""
    bare = pc.replace_substring_regex(text, r"^(array|tensor)\(|np\.\w+\(|\)", "")
    inner = pc.utf8_trim(bare, "[]( \n")
    lists = pc.ascii_split_whitespace(pc.replace_substring(inner, ",", " "))
    filled = ~_matches(inner, MISSING)
    return lists.take(from_numpy(np.arange(len(text)), valid=filled))


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(text, pattern), bool)


def is_list(dtype: pa.DataType) -> bool:
    """Whether a type is any of Arrow's lists."""
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_text(dtype: pa.DataType) -> bool:
    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    return dtype in (pa.string(), pa.large_string(), pa.string_view())
