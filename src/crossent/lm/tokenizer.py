"""One interface to Transformers' fast and slow tokenizers, with offsets into the text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LONGEST_TOKEN = 16
_WORDS = "a trial turn"


class Encoding(NamedTuple):
    """Token ids, and the character offset at which each token ends."""

    ids: NDArray[np.int64]
    ends: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Wraps a Transformers tokenizer. With `special_tokens`, it reads </s> as that token."""

    backend: Any
    special_tokens: bool = False

    def encode(self, text: str) -> Encoding:
        """Tokenize without adding special tokens. A split character goes to its first token."""
        has_offsets = getattr(self.backend, "is_fast", False)
        found = self.backend(
            text,
            add_special_tokens=False,
            split_special_tokens=not self.special_tokens,
            return_offsets_mapping=has_offsets,
            return_attention_mask=False,
            verbose=False,
        )
        ids = found["input_ids"]
        ends = (end for _, end in found["offset_mapping"]) if has_offsets else self._ends(ids, text)
        monotonic = np.maximum.accumulate(np.fromiter(ends, np.int64))
        monotonic[-1:] = len(text)
        return Encoding(np.array(ids, np.int64), monotonic)

    def _ends(self, ids: list[int], text: str) -> Iterator[int]:
        """Offsets for a slow tokenizer: search for each token just after the previous match."""
        end = missed = 0
        for token in ids:
            piece = self.backend.decode([token])
            found = text.find(piece, end, end + len(piece) + _LONGEST_TOKEN * (missed + 1))
            end, missed = (found + len(piece), 0) if piece and found >= 0 else (end, missed + 1)
            yield end

    def decode_each(self, ids: NDArray[np.integer]) -> list[str]:
        """Each token's text. Decoding it after an anchor token keeps its leading space."""
        distinct, inverse = np.unique(ids, return_inverse=True)
        decode = partial(self.backend.decode, clean_up_tokenization_spaces=False)
        anchor, known = self.encode("a").ids[-1:].tolist(), len(self.backend)
        skipped = decode(anchor)
        # A model may have more outputs than its tokenizer has tokens.
        texts = [
            decode([*anchor, token]).removeprefix(skipped) if token < known else ""
            for token in distinct.tolist()
        ]
        return [texts[index] for index in inverse]

    def word_boundaries(self, vocab_size: int) -> NDArray[np.bool_]:
        """For each token id, whether it starts with white space or is the EOS token."""
        texts, end = self.decode_each(np.arange(vocab_size)), self.backend.eos_token_id
        return np.array([text[:1].isspace() or token == end for token, text in enumerate(texts)])

    @cached_property
    def added_start_id(self) -> int | None:
        """The token that the tokenizer puts before a text, if it does."""
        marked = self.backend("a")["input_ids"]
        return marked[0] if marked[:1] != self.encode("a").ids[:1].tolist() else None

    @cached_property
    def start_id(self) -> int | None:
        """A token to put before a text, chosen as lm-eval does."""
        choices = self.backend.bos_token_id, self.backend.eos_token_id, self.added_start_id
        return next((each for each in choices if each is not None), None)

    @cached_property
    def opening_ids(self) -> frozenset[int]:
        """The special tokens that need nothing before them: the start, and a chat's first."""
        ids = {self.start_id, self.added_start_id}
        if self.special_strings.match(chat := self._trial_chat(_WORDS)):
            ids.add(self.backend(chat, add_special_tokens=False)["input_ids"][0])
        return frozenset(each for each in ids if each is not None)

    @cached_property
    def chat_needs_parts(self) -> bool:
        """Whether its chat template writes content only from a list of parts, as some do that
        also take images. Given a string, they write an empty turn.
        """
        parts = [{"type": "text", "text": _WORDS}]
        return _WORDS not in self._trial_chat(_WORDS) and _WORDS in self._trial_chat(parts)

    def _trial_chat(self, content: Any) -> str:
        with suppress(Exception):  # There may be no template, and one can raise anything.
            messages = [{"role": "user", "content": content}]
            return str(self.backend.apply_chat_template(messages, tokenize=False))
        return ""

    @cached_property
    def unknown_id(self) -> int | None:
        """The unknown token, unless it is only an alias of BOS or EOS, as in GPT-2."""
        unknown_id: int | None = self.backend.unk_token_id
        is_alias = unknown_id in (self.backend.bos_token_id, self.backend.eos_token_id)
        return None if is_alias else unknown_id

    @cached_property
    def special_strings(self) -> re.Pattern[str]:
        """A pattern that matches the text of any special token."""
        added = getattr(self.backend, "added_tokens_decoder", {}).values()
        names = {*self.backend.all_special_tokens, *(str(each) for each in added if each.special)}
        return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")

    def matches(self, other: "Tokenizer") -> bool:
        """Whether every id means the same in both."""
        ours, theirs = self.backend, other.backend
        return ours is theirs or bool(ours.get_vocab() == theirs.get_vocab())
