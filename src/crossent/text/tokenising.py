"""A document's chunks as tokens: those of the whole text, without ever holding the whole text.

A tokenizer treats the edges of a string specially. So the last tokens of what has been read wait
for the next chunk, and a few that were already given out stay in front of them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from crossent.lm.tokenizer import Encoding, Vocabulary
from crossent.text.documents import Chunk
from crossent.text.records import TOKEN, Tokens

MARGIN = 256
"""How many tokens from an edge are taken to be out of its reach."""


@dataclass
class _Buffer:
    """The text from `offset` on, of which so many tokens and characters are done."""

    text: str = ""
    offset: int = 0
    done_tokens: int = 0
    done_characters: int = 0


def tokenise(chunks: Iterable[Chunk], vocabulary: Vocabulary) -> Iterator[Tokens]:
    """One document's tokens, in pieces. Those that lie wholly in its prompt are not scored."""
    buffer, prompt, retry_at = _Buffer(), 0, 0
    for chunk in chunks:
        if chunk.prompt and not chunk.text:
            return
        prompt += len(chunk.prompt)
        buffer.text += chunk.prompt + chunk.text
        if len(buffer.text) < retry_at and not chunk.last:
            continue
        encoding = vocabulary.encode(buffer.text)
        stop = len(encoding.ids) - (0 if chunk.last else MARGIN)
        rest = _Buffer() if chunk.last else _rest(buffer, encoding, stop, vocabulary)
        if rest is None:
            # Waiting for twice the text keeps the work linear where no cut is ever sound.
            retry_at = 2 * len(buffer.text)
            continue
        if stop > buffer.done_tokens:
            tokens = _records(buffer, encoding, stop, prompt, vocabulary)
            tokens["document"], tokens["name"] = chunk.document, chunk.name
            yield tokens
        buffer, retry_at = rest, 0


def _rest(buffer: _Buffer, encoding: Encoding, stop: int, vocabulary: Vocabulary) -> _Buffer | None:
    """What to keep once the tokens before `stop` are given out; None if the others would change."""
    if stop - MARGIN <= buffer.done_tokens:
        return None
    start, cut = int(encoding.ends[stop - MARGIN]), int(encoding.ends[stop - 1])
    text = buffer.text[start:]
    again = vocabulary.encode(text)
    done = len(again.ids) - MARGIN
    same = np.array_equal(again.ids[-MARGIN:], encoding.ids[stop:])
    if not (same and done > 0 and again.ends[done - 1] == cut - start):
        return None
    return _Buffer(text, buffer.offset + start, done, cut - start)


def _records(
    buffer: _Buffer, encoding: Encoding, stop: int, prompt: int, vocabulary: Vocabulary
) -> Tokens:
    text, new = buffer.text, slice(buffer.done_tokens, stop)
    bounds = np.concatenate([[buffer.done_characters], encoding.ends[new]])
    past_prompt = np.maximum(bounds, prompt - buffer.offset)
    tokens = np.zeros(len(bounds) - 1, TOKEN)
    tokens["id"], tokens["start"] = encoding.ids[new], buffer.offset + bounds[:-1]
    tokens["text"] = [text[start:end] for start, end in pairwise(bounds.tolist())]
    tokens["bytes"] = [len(text[a:b].encode()) for a, b in pairwise(past_prompt.tolist())]
    tokens["scored"] = buffer.offset + bounds[1:] > (prompt or -1)
    specials = [match.start() for match in vocabulary.special_strings.finditer(text)]
    tokens["special_strings"] = np.diff(np.searchsorted(specials, bounds))
    return tokens
