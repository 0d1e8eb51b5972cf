"""The protocols: which tokens a model sees together, and which of them count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.text.records import END, TOKEN, Tokens

PROTOCOLS = ("rolling", "hf")


@dataclass(frozen=True)
class Protocol:
    """A way to window a document, after its `start` token if there is one.

    A `rolling` window feeds the model `context` tokens and predicts one more, and the last window
    reaches back so as to be full. An `hf` window has `context` tokens in all; the last is short.
    """

    name: str
    context: int
    stride: int
    start: int | None

    @property
    def width(self) -> int:
        """The tokens of a full window, from the first one read to the last one predicted."""
        return self.context + (self.name == "rolling")


class Window(NamedTuple):
    """The model reads all of `ids` but the last, and predicts the last `rows` of them.

    `tokens` are the records that no earlier window had, and end where `ids` does.
    """

    ids: NDArray[np.int64]
    rows: int
    tokens: Tokens


def windows(pieces: Iterable[Tokens], protocol: Protocol) -> Iterator[Window]:
    """The windows of one document, whose tokens come in pieces. Each token is in one window."""
    pieces = iter(pieces)
    waiting = _opening(pieces)
    if not len(waiting):
        return
    seen = np.array([protocol.start] * (protocol.start is not None), np.int64)
    if waiting["id"][0] == protocol.start and waiting["special_strings"][0]:
        # The text has its own start token, as a chat template gives it.
        seen, waiting["scored"][0] = seen[:0], False
    # A prompt that is too long for the first window keeps at least half of it.
    prompt = int(waiting["scored"].argmax())
    step = max(protocol.width - len(seen), prompt + min(protocol.stride, protocol.context // 2))
    for piece in chain(pieces, [None]):
        while len(waiting) >= (1 if piece is None else step):
            tokens, waiting = waiting[:step], waiting[step:]
            seen = np.concatenate([seen, tokens["id"]])
            short = step - len(tokens) if protocol.name == "hf" and not prompt else 0
            seen = seen[-(protocol.width - short) :]
            yield _window(seen, tokens)
            step, prompt = protocol.stride, 0
        if piece is not None:
            waiting = np.concatenate([waiting, piece])


def _opening(pieces: Iterator[Tokens]) -> Tokens:
    """The first pieces, up to one that goes past the prompt."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if piece["scored"][-1]:
            break
    return taken[0] if len(taken) == 1 else np.concatenate([np.zeros(0, TOKEN), *taken])


def _window(ids: NDArray[np.int64], tokens: Tokens) -> Window:
    tokens["position"] = np.arange(len(ids) - len(tokens), len(ids))
    tokens["scored"] &= tokens["position"] > 0
    return Window(ids, int(tokens["scored"].sum()), tokens)


def with_end(document: Iterable[Window], protocol: Protocol) -> Iterator[Window]:
    """The same windows, and a look at what the model expects after the last token."""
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
        yield Window(ids, last.rows + 1, np.concatenate([last.tokens, end]))
    else:
        yield from (last, Window(ids[1:], 1, end))
