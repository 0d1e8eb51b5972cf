"""A document's chunks as token records, and those as the windows that a model reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossent.errors import CrossentError
from crossent.lm.chat import Conversation
from crossent.lm.tokenizer import Encoding, Tokenizer
from crossent.text.corpus import Chunk
from crossent.text.fields import Chat, Question

Tokens: TypeAlias = NDArray[Any]
"""An array of `TOKEN` records, in the order of the text."""

END = -1
"""The id of a record past a document's last token, for the forecast of what would follow."""

TOKEN = np.dtype(
    [
        # From the tokenizer. The texts of a document's tokens concatenate to the document.
        ("document", np.int64),
        ("name", object),
        ("choice", np.int32),
        ("id", np.int64),
        ("text", object),
        ("start", np.int64),
        ("bytes", np.float32),
        ("special_strings", np.int32),
        # From the protocol: whether the token counts, and how many tokens the model saw before it.
        ("scored", bool),
        ("position", np.int32),
        # From the models, in nats. `boundary` is the surprise that a new word would start here.
        ("surprise", np.float64),
        ("entropy", np.float32),
        ("guess", np.int32),
        ("boundary", np.float64),
        ("against_surprise", np.float64),
        ("against_guess", np.int32),
        ("kl", np.float32),
    ],
    align=True,
)


MARGIN = 256
"""Tokens this far from the edge of a chunk are assumed not to be affected by it."""


PROTOCOLS = ("rolling", "hf")


def document_starts(tokens: Tokens) -> NDArray[np.intp]:
    """The index of each document's first record."""
    return np.flatnonzero(np.diff(tokens["document"], prepend=0))


def text_of(tokens: Tokens) -> str:
    return "".join(tokens["text"])


class _Prompt(NamedTuple):
    """A prompt's length, and how many of its characters are not scored."""

    length: int
    unscored: int


@dataclass
class _Buffer:
    """The text from `offset` on, and how much of it has already been yielded."""

    text: str = ""
    offset: int = 0
    done_tokens: int = 0
    done_characters: int = 0


def tokenize(chunks: Iterable[Chunk], tokenizer: Tokenizer) -> Iterator[Tokens]:
    """Tokenize one document in a stream, with the same tokens as the whole text would give.

    A tokenizer treats the edges of a string specially. So the last `MARGIN` tokens wait for the
    next chunk, and as many that were already yielded stay in front of them as context. Tokens that
    lie wholly in the prompt are marked as not scored.
    """
    buffer, prompt, retry_at = _Buffer(), _Prompt(0, 0), 0
    for chunk in chunks:
        if chunk.prompt and not chunk.text:
            return
        if chunk.prompt:
            # As in lm-eval, white space at a prompt's end is scored. A chat's is its template's.
            unscored = chunk.prompt if tokenizer.special_tokens else chunk.prompt.rstrip()
            prompt = _Prompt(len(chunk.prompt), len(unscored))
        buffer.text += chunk.prompt + chunk.text
        if len(buffer.text) < retry_at and not chunk.last:
            continue
        encoding = tokenizer.encode(buffer.text)
        stop = len(encoding.ids) - (0 if chunk.last else MARGIN)
        rest = _Buffer() if chunk.last else _cut_buffer(buffer, encoding, stop, tokenizer)
        if rest is None:
            # Waiting for twice the text keeps the work linear if no cut is ever safe.
            retry_at = 2 * len(buffer.text)
            continue
        if stop > buffer.done_tokens:
            tokens = _records(buffer, encoding, stop, prompt, tokenizer)
            tokens["document"], tokens["name"] = chunk.document, chunk.name
            yield tokens
        buffer, retry_at = rest, 0


def chat_tokens(chunk: Chunk, chat: Chat, tokenizer: Tokenizer) -> Iterator[Tokens]:
    """A conversation's tokens, with only the assistant's scored. Its special ones have no bytes."""
    if not any(message["role"] == "assistant" for message in chat.messages):
        return
    try:
        conversation = Conversation(tokenizer, *chat)
        for tokens in tokenize([chunk._replace(prompt="", text=conversation.text)], tokenizer):
            tokens["scored"] = conversation.assistant_mask(tokens["start"])
            tokens["bytes"][tokens["special_strings"] > 0] = 0
            tokens["special_strings"] = 0
            yield tokens
    except CrossentError as error:
        name = chunk.name or f"document {chunk.document}"
        raise CrossentError(f"cannot score {name}: {error}") from error


def choice_tokens(chunk: Chunk, question: Question, tokenizer: Tokenizer) -> Iterator[Tokens]:
    """The tokens of the prompt and a choice, for each choice."""
    for index, choice in enumerate(question.continuations):
        pair = chunk._replace(prompt=question.prompt, text=choice)
        for tokens in tokenize([pair], tokenizer):
            tokens["choice"] = index
            yield tokens


def _cut_buffer(
    buffer: _Buffer, encoding: Encoding, stop: int, tokenizer: Tokenizer
) -> _Buffer | None:
    """The buffer after yielding up to `stop`, or None if that cut would change later tokens."""
    if stop - MARGIN <= buffer.done_tokens:
        return None
    start, cut = int(encoding.ends[stop - MARGIN]), int(encoding.ends[stop - 1])
    text = buffer.text[start:]
    again = tokenizer.encode(text)
    done = len(again.ids) - MARGIN
    same = np.array_equal(again.ids[-MARGIN:], encoding.ids[stop:])
    if not (same and done > 0 and again.ends[done - 1] == cut - start):
        return None
    return _Buffer(text, buffer.offset + start, done, cut - start)


def _records(
    buffer: _Buffer, encoding: Encoding, stop: int, prompt: _Prompt, tokenizer: Tokenizer
) -> Tokens:
    text, new = buffer.text, slice(buffer.done_tokens, stop)
    bounds = np.concatenate([[buffer.done_characters], encoding.ends[new]])
    past_prompt = np.maximum(bounds, prompt.length - buffer.offset)
    tokens = np.zeros(len(bounds) - 1, TOKEN)
    tokens["id"], tokens["start"] = encoding.ids[new], buffer.offset + bounds[:-1]
    tokens["text"] = [text[start:end] for start, end in pairwise(bounds.tolist())]
    tokens["bytes"] = [len(text[a:b].encode()) for a, b in pairwise(past_prompt.tolist())]
    tokens["scored"] = buffer.offset + bounds[1:] > (prompt.unscored or -1)
    specials = [match.start() for match in tokenizer.special_strings.finditer(text)]
    tokens["special_strings"] = np.diff(np.searchsorted(specials, bounds))
    return tokens


@dataclass(frozen=True)
class Protocol:
    """How a document is cut into sliding windows, after its `start` token if there is one.

    A `rolling` window feeds the model `context` tokens and predicts one more, and the last window
    is extended to the left until full. An `hf` window has `context` tokens; the last is short.
    A prompt comes after `prompt_start` instead, and nothing comes before one of the `openers`.
    """

    name: str
    context: int
    stride: int
    start: int | None
    prompt_start: int | None = None
    openers: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        """The tokens of a full window, from the first one read to the last one predicted."""
        return self.context + (self.name == "rolling")


class Window(NamedTuple):
    """The model reads all of `ids` but the last, and predicts those whose records are `wanted`.

    `tokens` are the records that no earlier window had, and end where `ids` does.
    """

    ids: NDArray[np.int64]
    tokens: Tokens

    @property
    def wanted(self) -> NDArray[np.intp]:
        """The indexes of the records that need a forecast."""
        return np.flatnonzero(self.tokens["scored"] | (self.tokens["id"] == END))


def windows(pieces: Iterable[Tokens], protocol: Protocol) -> Iterator[Window]:
    """The windows of one document, whose tokens come in pieces. Each token is in one window."""
    pieces = iter(pieces)
    pending = _through_prompt(pieces)
    if not len(pending):
        return
    start = protocol.start if pending["scored"][0] else protocol.prompt_start
    if pending["special_strings"][0] and pending["id"][0] in protocol.openers:
        start, pending["scored"][0] = None, False
    seen = np.array([start] * (start is not None), np.int64)
    # A prompt that is too long for the first window keeps at least half of it.
    prompt = int(pending["scored"].argmax())
    step = max(protocol.width - len(seen), prompt + min(protocol.stride, protocol.context // 2))
    for piece in chain(pieces, [None]):
        while len(pending) >= (1 if piece is None else step):
            tokens, pending = pending[:step], pending[step:]
            seen = np.concatenate([seen, tokens["id"]])
            short = step - len(tokens) if protocol.name == "hf" and not prompt else 0
            seen = seen[-(protocol.width - short) :]
            yield _window(seen, tokens)
            step, prompt = protocol.stride, 0
        if piece is not None:
            pending = np.concatenate([pending, piece])


def _through_prompt(pieces: Iterator[Tokens]) -> Tokens:
    """The first pieces, up to one that goes past the prompt."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if piece["scored"].any():
            break
    return taken[0] if len(taken) == 1 else np.concatenate([np.zeros(0, TOKEN), *taken])


def _window(ids: NDArray[np.int64], tokens: Tokens) -> Window:
    tokens["position"] = np.arange(len(ids) - len(tokens), len(ids))
    tokens["scored"] &= tokens["position"] > 0
    return Window(ids, tokens)


def with_end(document: Iterable[Window], protocol: Protocol) -> Iterator[Window]:
    """The same windows, plus an `END` record for the forecast after the last token."""
    last = None
    for window in document:
        if last is not None:
            yield last
        last = window
    if last is None:
        return
    end = np.zeros(1, TOKEN)
    end["id"], end["text"], end["document"] = END, "", last.tokens["document"][0]
    ids = np.append(last.ids, 0)
    if len(last.ids) <= protocol.context:
        yield Window(ids, np.concatenate([last.tokens, end]))
    else:
        yield from (last, Window(ids[1:], end))
