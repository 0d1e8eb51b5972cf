"""The stored form of a recalibration: strict JSON, which docs/calibration.md defines.

What version 1 means may never change. A map that needs more gets a new version.
"""

import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from crossent.errors import CrossentError
from crossent.files import PathLike, write_text

FORMAT, VERSION = "crossent-recalibration", 1
_KEYS = "classes", "columns", "floor", "temperature", "biases", "knots", "curves", "mixing"
# No fit comes near this size, and below it no logit can overflow.
_LARGEST = 1e100


def write(path: PathLike, fields: Mapping[str, Any]) -> None:
    """Write the fields of a map atomically, one on each line."""
    data = {"format": FORMAT, "version": VERSION} | {key: fields[key] for key in _KEYS}
    lines = (f'  "{key}": {json.dumps(value)}' for key, value in data.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if fault := _fault(json.loads(text)):
        raise CrossentError(f"cannot save this recalibration: {fault}.")
    write_text(path, text)


def read(path: PathLike) -> dict[str, Any]:
    """The checked fields of a stored map."""
    advice = "Write one with Recalibration.save, or with crossent score --save-recalibration."
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise CrossentError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise CrossentError(f"{path} is not valid JSON: {error}. {advice}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise CrossentError(f"{path} is not a saved recalibration. {advice}")
    if data.get("version") != VERSION:
        raise CrossentError(
            f"{path} is a recalibration of version {data.get('version')!r}, and this release reads "
            f"version {VERSION}. Upgrade crossent."
        )
    if fault := _fault(data):
        raise CrossentError(f"{path} is damaged: {fault}. {advice}")
    return {key: _frozen(data[key]) for key in _KEYS}


def _fault(data: dict[str, Any]) -> str | None:
    """The first rule of the format that the data break."""
    if odd := sorted(data.keys() ^ {"format", "version", *_KEYS}):
        return f"the key {odd[0]!r} is {'unknown' if odd[0] in data else 'missing'}"
    classes, columns, floor, temperature, biases, knots, curves, mixing = map(data.get, _KEYS)
    if not (_holds(classes, str) and len(set(data["classes"])) == len(data["classes"]) >= 2):
        return "'classes' must be two or more different names"
    count, length = len(data["classes"]), len(knots) if isinstance(knots, list) else 0
    rules = {
        "'columns' must be empty, or have a name or null for each class": (
            _holds(columns, str | None) and len(data["columns"]) in (0, count)
        ),
        "'floor' must be a probability from 1e-300 to 0.5": (
            _has_shape(floor) and 1e-300 <= data["floor"] <= 0.5
        ),
        "'temperature' must be a number other than 0": (
            _has_shape(temperature) and abs(data["temperature"]) > 1 / _LARGEST
        ),
        "'biases' must have a number for each class": _has_shape(biases, count),
        "'knots' must be rising numbers": (
            _has_shape(knots, length) and all(a < b for a, b in pairwise(data["knots"]))
        ),
        "'curves' must have no row, one, or one for each class, with a number for each knot": (
            curves == [] or (length and any(_has_shape(curves, n, length) for n in (1, count)))
        ),
        "'mixing' must be empty, or have a number for each pair of classes": (
            mixing == [] or _has_shape(mixing, count, count)
        ),
    }
    return next((rule for rule, is_kept in rules.items() if not is_kept), None)


def _holds(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _has_shape(value: Any, *shape: int) -> bool:
    """Whether a value is a finite number, or nested lists of them."""
    if not shape:
        return type(value) in (int, float) and abs(value) < _LARGEST
    is_list = isinstance(value, list) and len(value) == shape[0]
    return is_list and all(_has_shape(item, *shape[1:]) for item in value)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
