"""Log-probabilities as servers return them: from OpenAI-style APIs, from vLLM, or bare numbers."""

import json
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


class StoredToken(NamedTuple):
    """A token's log-probability, or None if it was not scored; and what else is known of it."""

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


def stored_tokens(value: Any, ids: Any = None) -> list[StoredToken]:
    """The tokens of one record. `ids` says which of vLLM's candidates came at each position.

    >>> stored_tokens({"content": [{"token": "Hi", "logprob": -0.5}]})
    [StoredToken(logprob=-0.5, text='Hi', data=None, guess=None)]
    """
    try:
        return _tokens(value, parse_nested(ids))
    except CrossentError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CrossentError(
            "it is not a list of log-probabilities, nor what vLLM or an OpenAI-style API returns "
            f"({type(error).__name__}: {str(error)[:80]})"
        ) from error


def _tokens(value: Any, ids: Any) -> list[StoredToken]:
    value = _plain(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    if isinstance(value, Mapping):
        return _unwrapped({key: each for key, each in value.items() if each is not None}, ids)
    if not isinstance(value, Sequence) or isinstance(value, str):
        raise CrossentError("it holds a single value, and not a list with one for each token")
    entries = [_plain(each) for each in value]
    if entries and isinstance(entries[0], Mapping) and entries[0].keys() & _WRAPPERS:
        if len(entries) > 1:
            raise CrossentError(f"it has {len(entries)} completions. Give each its own record")
        return _tokens(entries[0], ids)
    return [_token(*pair) for pair in zip(entries, _one_each(ids, entries), strict=True)]


def _plain(value: Any) -> Any:
    """Lists and dicts, for JSON text, arrays and the objects of a client library."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return vars(value) if hasattr(value, "__dict__") else parse_nested(value)


def _one_each(values: Any, entries: Sequence[Any]) -> Sequence[Any]:
    return values if values is not None and len(values) == len(entries) else [None] * len(entries)


def _unwrapped(value: dict[str, Any], ids: Any) -> list[StoredToken]:
    if "token_logprobs" in value:  # The completions API.
        logprobs = _plain(value["token_logprobs"])
        texts, tops = (
            _one_each(_plain(value.get(k)), logprobs) for k in ("tokens", "top_logprobs")
        )
        return [
            StoredToken(_number(logprob), text, guess=_best(_plain(top)))
            for logprob, text, top in zip(logprobs, texts, tops, strict=True)
        ]
    if key := next((key for key in _WRAPPERS if key in value), None):
        return _tokens(value[key], _plain(value.get(ids_key(key), ids)))
    if value:
        raise CrossentError(f"it has no log-probabilities among its keys {listing(value)}")
    return []


def ids_key(key: str) -> str:
    """The key under which vLLM gives the token ids for these log-probabilities."""
    return "prompt_token_ids" if key.endswith("prompt_logprobs") else "token_ids"


def _token(entry: Any, token_id: Any) -> StoredToken:
    if not isinstance(entry, Mapping):
        return StoredToken(_number(entry))
    if "logprob" not in entry:
        return _from_candidates(entry, token_id)
    tops = {each["token"]: each["logprob"] for each in map(_plain, _listed(entry, "top_logprobs"))}
    data = bytes(_listed(entry, "bytes")) or None
    return StoredToken(_number(entry["logprob"]), entry.get("token"), data, _best(tops))


def _listed(entry: Mapping[str, Any], key: str) -> list[Any]:
    return _plain(entry.get(key)) or []


def _from_candidates(entry: Mapping[Any, Any], token_id: Any) -> StoredToken:
    """vLLM maps token ids to candidates: first the token that came, then the top ones by rank."""
    found = {str(key): _plain(each) for key, each in entry.items() if each is not None}
    ranks = [each["rank"] for each in found.values()] if len(found) > 1 else [0]
    if token_id is not None:
        token = found[str(token_id)]
    elif max(ranks) > len(ranks):
        token = max(found.values(), key=lambda each: each["rank"])
    elif len(found) == 1 or (len(found) == len(entry) and ranks[1:] == sorted(ranks[1:])):
        token = next(iter(found.values()))
    else:
        raise CrossentError(
            "its candidates have lost vLLM's order, which tells the token that came. Store "
            "token_ids or prompt_token_ids beside them"
        )
    best: Any = next((each for each in found.values() if each.get("rank") == 1), {})
    return StoredToken(
        _number(token["logprob"]), token.get("decoded_token"), guess=best.get("decoded_token")
    )


def _best(logprobs: Mapping[str, Any] | None) -> str | None:
    if not logprobs:
        return None
    return max(logprobs, key=lambda text: -inf if logprobs[text] is None else float(logprobs[text]))


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
