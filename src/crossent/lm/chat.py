"""A conversation as its model's chat template writes it, and where the assistant speaks in that."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True)
class Conversation:
    """Messages whose content is a string, and the JSON schemas of the assistant's tools."""

    tokenizer: Tokenizer
    messages: Messages
    tools: list[Any]

    @cached_property
    def text(self) -> str:
        return str(self._render(self.messages))

    def assistant_mask(self, starts: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which tokens are the assistant's, given the offset of each in `text`.

        A template may mark them. Otherwise a turn is all that follows the prompt for it: its
        content and what closes it, but not the header that names its role.
        """
        backend = self.tokenizer.backend
        template = backend.get_chat_template(tools=self.tools or None)
        if backend.is_fast and _MARKS_TURNS.search(template):
            options = {"tokenize": True, "return_dict": True, "return_assistant_tokens_mask": True}
            return np.array(self._render(self.messages, **options)["assistant_masks"], bool)
        ends, mask = np.append(starts[1:], len(self.text)), np.zeros(len(starts), bool)
        for index, message in enumerate(self.messages):
            if message["role"] == "assistant":
                start, end = self._turn(index)
                # The later tokens of a split character are empty, and lie at its end.
                mask |= (ends > start) & ((starts < end) | (ends == end))
        return mask

    def _render(self, messages: Messages, **options: bool) -> Any:
        if self.tokenizer.chat_needs_parts:
            messages = [
                each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages
            ]
        try:
            return self.tokenizer.backend.apply_chat_template(
                list(messages), tools=self.tools or None, **{"tokenize": False} | options
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise CrossentError(f"the chat template refuses it: {first_line(error)}") from error

    def _turn(self, index: int) -> tuple[int, int]:
        """The offsets of a turn in `text`.

        Most templates write a conversation's beginning in the same way whatever follows. Where one
        does not, as when it drops the reasoning of earlier turns, its content locates the turn.
        """
        text, before, through = self.text, self.messages[:index], self.messages[: index + 1]
        prompt = self._render(before, add_generation_prompt=True) if before else ""
        has_header = before and prompt != self._render(before)
        start = len(prompt) if has_header and text.startswith(prompt) else None
        closed = self._render(through)
        if start is not None and text.startswith(closed):
            return start, len(closed)
        first, last = self._content(self.messages, index, text)
        closing = closed[self._content(through, index, closed)[1] :]
        end = last + _common_length(closing, text[last:])
        # Two different special tokens may begin alike.
        specials = self.tokenizer.special_strings
        spans = (each.span() for each in specials.finditer(text, last))
        end = next((left for left, right in spans if left < end < right), end)
        # And the last turn may be closed by another one than the earlier turns are.
        if closing and end == last and (special := specials.match(text, last)):
            end = special.end()
        return first if start is None else start, end

    def _content(self, messages: Messages, index: int, text: str) -> tuple[int, int]:
        """The offsets between which the messages' `text` changes when a turn's content does."""
        stand_in = {"role": "assistant", "content": _STAND_IN}
        other = self._render([*messages[:index], stand_in, *messages[index + 1 :]])
        first = _common_length(text, other)
        return first, len(text) - _common_length(text[first:][::-1], other[first:][::-1])


def _common_length(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
