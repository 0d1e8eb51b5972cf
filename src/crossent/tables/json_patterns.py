"""Prove that every line of a JSON file has the keys and types of the first ones.

A regular expression does so several times faster than DuckDB infers the types of all the lines.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.tables.spools import map_in_threads

_BLOCK_BYTES = 1 << 22
# Past this, RE2's automaton may outgrow its memory, and matching becomes slower than DuckDB.
_MAX_PATTERN = 1 << 15
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_INTEGER = r"-?(?:0|[1-9]\d*)"
_VALUES = {
    "boolean": "true|false",
    # With 15 digits before the point, a whole number among the fractions is exact as a double.
    "double": r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE](?:-\d+|\+?\d\d?))?|NaN|-?Infinity",
    **dict.fromkeys(["bigint", "ubigint", "hugeint"], _INTEGER),
    **dict.fromkeys(["varchar", "date", "time", "timestamp", "uuid"], _STRING),
    "timestamp with time zone": _STRING,
}


def all_lines_fit(stream: IO[bytes], types: dict[str, Any]) -> bool:
    """Whether each line is an object with no keys but these, whose values have these DuckDB types.

    False proves nothing, since a line may only be spelled in a way that the pattern lacks.
    """
    try:
        pattern = rf"^(?:[ \t\r\n]|{_object(types)} *\r?(?:\n|$))*$"
    except OverflowError:
        return False
    return all(map_in_threads(partial(_matches, pattern=pattern), _whole_lines(stream)))


def _object(types: dict[str, Any]) -> str:
    return _sequence(r"\{", "|".join(f"{_key(k)} *: *{_value(v)}" for k, v in types.items()), r"\}")


def _key(key: str) -> str:
    """A key with its accents escaped, as Python writes it, or as they are."""
    spellings = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
    return f"(?:{'|'.join(map(re.escape, sorted(spellings)))})"


def _value(dtype: Any) -> str:
    if str(dtype) == "JSON":  # Its values were of several types, or all null.
        return "null"
    if dtype.id == "struct":
        return f"(?:null|{_object(dict(dtype.children))})"
    if dtype.id == "list":
        return "(?:null|" + _sequence(r"\[", _value(dtype.child), r"\]") + ")"
    return f"(?:null|{_VALUES.get(dtype.id, 'null')})"


def _sequence(opening: str, item: str, closing: str) -> str:
    if 2 * len(item) > _MAX_PATTERN:
        raise OverflowError
    return f"{opening} *(?:(?:{item}) *(?:, *(?:{item}) *)*)?{closing}"


def _whole_lines(stream: IO[bytes]) -> Iterator[memoryview]:
    rest = b""
    for chunk in iter(partial(stream.read, _BLOCK_BYTES), b""):
        block = rest + chunk
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        yield memoryview(block)[:end]
        rest = block[end:]
    yield memoryview(rest)


def _matches(block: memoryview, pattern: str) -> bool:
    ends = np.array([0, len(block)], np.int32)
    text = pa.StringArray.from_buffers(1, pa.py_buffer(ends), pa.py_buffer(block))
    return bool(pc.match_substring_regex(text, pattern)[0].as_py())
