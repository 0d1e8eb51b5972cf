"""Log-probabilities as servers return them: from OpenAI-style APIs, from vLLM, or bare numbers."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.errors import CrossentError
from crossent.lm.source import NO_GUESS
from crossent.tables import listing

# The keys that lead from a whole response to its log-probabilities, in order of preference.
_WRAPPERS = ("content", "logprobs", "prompt_logprobs", "choices", "outputs", "body", "response")
IDS_KEYS = ("prompt_token_ids", "token_ids")
"""The keys under which vLLM says which of the candidates came at each position."""
NOT_JSON = (
    "text that is not a JSON list. If it is Python's spelling of one, as pandas writes to CSV, "
    "save the records as JSON Lines or Parquet"
)
# An id, a part of a character that was lost, or a vocabulary's own marks for white space.
_NOT_THE_TEXT = re.compile(r"^token_id:\d+$|[\ufffdĠĊ▁]")

Candidates = dict[str, Mapping[str, Any]]


class StoredToken(NamedTuple):
    """A token's log-probability, or None if it was not scored; and what else is known of it.

    `text` and `guess` are as the server spelled them. `data` is the UTF-8 that it stands for.
    """

    logprob: float | None
    text: str | None = None
    data: bytes | None = None
    guess: str | None = None


class SeenTokens(dict[str | None, int]):
    """A vocabulary that gives each text a number when it is first looked up."""

    def __missing__(self, text: str | None) -> int:
        return NO_GUESS if text is None else self.setdefault(text, len(self))

    def decode_each(self, ids: NDArray[np.integer]) -> list[str]:
        texts = [*map(str, self), ""]
        return [texts[each] for each in ids.tolist()]


def parse_nested(cell: Any) -> Any:
    """The object or list that a cell holds as JSON text, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def stored_tokens(value: Any, ids: Sequence[Any] = ()) -> list[StoredToken]:
    """The tokens of one record. `ids` has the values of those `IDS_KEYS` that lie beside it.

    >>> stored_tokens({"content": [{"token": "Hi", "logprob": -0.5}]})
    [StoredToken(logprob=-0.5, text='Hi', data=b'Hi', guess=None)]
    """
    try:
        return _tokens(value, ids)
    except CrossentError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CrossentError(
            "it is not a list of log-probabilities, nor what vLLM or an OpenAI-style API returns "
            f"({type(error).__name__}: {str(error)[:80]})"
        ) from error


def _tokens(value: Any, ids: Sequence[Any]) -> list[StoredToken]:
    value = _plain(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    if isinstance(value, Mapping):
        return _unwrapped({key: each for key, each in value.items() if each is not None}, ids)
    if isinstance(value, str) and value.lstrip()[0] in "[{":
        raise CrossentError(f"it holds {NOT_JSON}")
    if not isinstance(value, Sequence) or isinstance(value, str):
        raise CrossentError("it holds a single value, and not a list with one for each token")
    entries = [_plain(each) for each in value]
    if entries and isinstance(entries[0], Mapping) and entries[0].keys() & _WRAPPERS:
        if len(entries) > 1:
            raise CrossentError(f"it has {len(entries)} completions. Give each its own record")
        return _tokens(entries[0], ids)
    if any(isinstance(each, Mapping) and "logprob" not in each for each in entries):
        return _from_candidates(entries, ids)
    return [*map(_from_entry, entries)]


def _plain(value: Any) -> Any:
    """Lists and dicts, for JSON text, arrays and the objects of a client library."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return vars(value) if hasattr(value, "__dict__") else parse_nested(value)


def _one_each(values: Any, entries: Sequence[Any]) -> Sequence[Any]:
    return values if values is not None and len(values) == len(entries) else [None] * len(entries)


def _unwrapped(value: dict[str, Any], ids: Sequence[Any]) -> list[StoredToken]:
    if "token_logprobs" in value:  # The completions API.
        logprobs = _plain(value["token_logprobs"])
        texts, tops = (
            _one_each(_plain(value.get(k)), logprobs) for k in ("tokens", "top_logprobs")
        )
        return [
            _token(logprob, text, _best(_plain(top)))
            for logprob, text, top in zip(logprobs, texts, tops, strict=True)
        ]
    if key := next((key for key in _WRAPPERS if key in value), None):
        return _tokens(value[key], [*map(value.get, IDS_KEYS), *ids])
    if value:
        raise CrossentError(f"it has no log-probabilities among its keys {listing(value)}")
    return []


def _from_entry(entry: Any) -> StoredToken:
    if not isinstance(entry, Mapping):
        return StoredToken(_number(entry))
    tops = {each["token"]: each["logprob"] for each in map(_plain, _listed(entry, "top_logprobs"))}
    return _token(entry["logprob"], entry.get("token"), _best(tops), bytes(_listed(entry, "bytes")))


def _listed(entry: Mapping[str, Any], key: str) -> list[Any]:
    return _plain(entry.get(key)) or []


def _token(logprob: Any, text: Any, guess: str | None, data: bytes = b"") -> StoredToken:
    """A token whose bytes are the server's, or else its text's if that spells them."""
    if not isinstance(text, str):
        return StoredToken(_number(logprob))
    if not data and text.startswith("bytes:") and "\\x" in text:  # A part of a character.
        data = text.removeprefix("bytes:").encode().decode("unicode_escape").encode("latin-1")
    spelled = text.encode(errors="replace")
    is_known = data not in (b"", spelled) or not _NOT_THE_TEXT.search(text)
    return StoredToken(_number(logprob), text, (data or spelled) if is_known else None, guess)


def _from_candidates(entries: Sequence[Any], ids: Sequence[Any]) -> list[StoredToken]:
    """At each position, vLLM maps token ids to candidates: the top ones, and the one that came."""
    places = [
        {str(key): _plain(each) for key, each in (entry or {}).items() if each is not None}
        for entry in entries
    ]
    # A table gives every position the keys that any has, in one order.
    is_padded = any(
        len(entry or ()) > len(each) for entry, each in zip(entries, places, strict=True)
    )
    came = _by_ids(places, ids) or _by_rank([*filter(None, places)], is_padded)
    tokens, keys = [], iter(came)
    for place in places:
        token = place[next(keys)] if place else {"logprob": None}
        best: Any = next((each for each in place.values() if each.get("rank") == 1), {})
        tokens.append(
            _token(token["logprob"], token.get("decoded_token"), best.get("decoded_token"))
        )
    return tokens


def _by_ids(places: Sequence[Candidates], ids: Sequence[Any]) -> list[str] | None:
    """The id at each position that has candidates, from the list of ids that fits them all."""
    for each in map(_plain, ids):
        if isinstance(each, Sequence) and len(each) == len(places):
            pairs = [(str(key), place) for key, place in zip(each, places, strict=True) if place]
            if all(key in place for key, place in pairs):
                return [key for key, _ in pairs]
    return None


def _by_rank(places: Sequence[Candidates], is_padded: bool) -> list[str]:
    """The token that came is the one outside the top ranks, or else the one that vLLM put first."""
    top, came, needs_order, has_order = min(map(len, places), default=0), [], False, not is_padded
    for place in places:
        keys = [*place]
        ranks = [each["rank"] for each in place.values()] if len(keys) > 1 else [0]
        is_outside = max(ranks) > top or len(keys) == 1
        came.append(keys[ranks.index(max(ranks)) if is_outside else 0])
        needs_order |= not is_outside
        has_order &= came[-1] == keys[0] and ranks[1:] == sorted(ranks[1:])
    if needs_order and not has_order:
        raise CrossentError(
            "its candidates have lost vLLM's order, which tells the token that came. Store "
            "token_ids or prompt_token_ids beside them"
        )
    return came


def _best(logprobs: Mapping[str, Any] | None) -> str | None:
    if not logprobs:
        return None
    return max(logprobs, key=lambda text: -inf if logprobs[text] is None else float(logprobs[text]))


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
