"""A conversation as its model's chat template writes it, and where the assistant speaks in that."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.errors import CrossentError, first_line, parameter
from crossent.lm.tokenizer import Tokenizer

Messages = Sequence[dict[str, Any]]

_MARKS_TURNS = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
# A character of the private use area, to stand in for a turn's content.
_STAND_IN = "\ue000"


def check_template(tokenizer: Tokenizer, name: str) -> None:
    if not getattr(tokenizer.backend, "chat_template", None):
        raise CrossentError(
            f"the tokenizer of {name} has no chat template. Use an instruction-tuned model, or "
            "name a tokenizer that has one with " + parameter("tokenizer")
        )


def render(tokenizer: Tokenizer, messages: Messages, **options: bool) -> Any:
    try:
        return tokenizer.backend.apply_chat_template(
            list(messages), **{"tokenize": False} | options
        )
    except Exception as error:  # A template is a program, and can raise anything.
        raise CrossentError(f"the chat template refuses it: {first_line(error)}") from error


def assistant_mask(
    tokenizer: Tokenizer, messages: Messages, text: str, starts: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Which tokens are the assistant's, given the rendered `text` and the offset of each token.

    A template may mark them. Otherwise a turn is all that follows the prompt for it: its content
    and what closes it, but not the header that names its role.
    """
    backend = tokenizer.backend
    if backend.is_fast and _MARKS_TURNS.search(backend.get_chat_template()):
        options = {"tokenize": True, "return_dict": True, "return_assistant_tokens_mask": True}
        return np.array(render(tokenizer, messages, **options)["assistant_masks"], bool)
    ends, mask = np.append(starts[1:], len(text)), np.zeros(len(starts), bool)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start, end = _turn(tokenizer, messages, index, text)
            # The later tokens of a split character are empty, and lie at its end.
            mask |= (ends > start) & ((starts < end) | (ends == end))
    return mask


def _turn(tokenizer: Tokenizer, messages: Messages, index: int, text: str) -> tuple[int, int]:
    """The offsets of a turn in the whole conversation's text.

    Most templates write a conversation's beginning in the same way whatever follows. Where one does
    not, as when it drops the reasoning of earlier turns, the turn is found from its content.
    """
    before, through = messages[:index], messages[: index + 1]
    prompt = render(tokenizer, before, add_generation_prompt=True) if before else ""
    has_header = before and prompt != render(tokenizer, before)
    start = len(prompt) if has_header and text.startswith(prompt) else None
    closed = render(tokenizer, through)
    if start is not None and text.startswith(closed):
        return start, len(closed)
    first, last = _content(tokenizer, messages, index, text)
    closing = closed[_content(tokenizer, through, index, closed)[1] :]
    end = last + _common_length(closing, text[last:])
    # Two different special tokens may begin alike.
    specials = tokenizer.special_strings.finditer(text, last)
    end = next((each.start() for each in specials if each.start() < end < each.end()), end)
    return first if start is None else start, end


def _content(tokenizer: Tokenizer, messages: Messages, index: int, text: str) -> tuple[int, int]:
    """The offsets between which the text changes when a turn's content does."""
    changed = [
        *messages[:index],
        {"role": "assistant", "content": _STAND_IN},
        *messages[index + 1 :],
    ]
    other = render(tokenizer, changed)
    first = _common_length(text, other)
    return first, len(text) - _common_length(text[first:][::-1], other[first:][::-1])


def _common_length(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
