"""What scoring needs to know of a Transformers tokenizer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LONGEST_TOKEN = 16


class Encoding(NamedTuple):
    """Tokens, and the offset at which each one's part of the text ends."""

    ids: NDArray[np.int64]
    ends: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tokenizer. With `special_tokens`, it reads a string such as </s> as that token."""

    tokenizer: Any
    special_tokens: bool = False

    def encode(self, text: str) -> Encoding:
        """The text's own tokens. Of several that share a character, the first one has it."""
        has_offsets = getattr(self.tokenizer, "is_fast", False)
        found = self.tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=not self.special_tokens,
            return_offsets_mapping=has_offsets,
            return_attention_mask=False,
            verbose=False,
        )
        ids = found["input_ids"]
        ends = (end for _, end in found["offset_mapping"]) if has_offsets else self._ends(ids, text)
        rising = np.maximum.accumulate(np.fromiter(ends, np.int64))
        rising[-1:] = len(text)
        return Encoding(np.array(ids, np.int64), rising)

    def _ends(self, ids: list[int], text: str) -> Iterator[int]:
        """For a tokenizer without offsets: find each token close to the last one that was found."""
        end = missed = 0
        for token in ids:
            piece = self.tokenizer.decode([token])
            found = text.find(piece, end, end + len(piece) + _LONGEST_TOKEN * (missed + 1))
            end, missed = (found + len(piece), 0) if piece and found >= 0 else (end, missed + 1)
            yield end

    def spell(self, ids: NDArray[np.integer]) -> list[str]:
        """Each token as text. Decoding it after another keeps its leading space."""
        distinct, places = np.unique(ids, return_inverse=True)
        decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        anchor, known = self.encode("a").ids[-1:].tolist(), len(self.tokenizer)
        skipped = decode(anchor)
        # A model may have more outputs than its tokenizer has tokens.
        texts = [
            decode([*anchor, token]).removeprefix(skipped) if token < known else ""
            for token in distinct.tolist()
        ]
        return [texts[place] for place in places]

    def word_boundaries(self, outcomes: int) -> NDArray[np.bool_]:
        """For each of a model's outcomes, whether it starts with white space or ends the text."""
        texts, end = self.spell(np.arange(outcomes)), self.tokenizer.eos_token_id
        return np.array([text[:1].isspace() or token == end for token, text in enumerate(texts)])

    @cached_property
    def own_start(self) -> int | None:
        """The token that the tokenizer puts before a text, if it does."""
        marked = self.tokenizer("a")["input_ids"]
        return marked[0] if marked[:1] != self.encode("a").ids[:1].tolist() else None

    @cached_property
    def any_start(self) -> int | None:
        """A token to put before a text, chosen as lm-eval does."""
        choices = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, self.own_start
        return next((each for each in choices if each is not None), None)

    @cached_property
    def unknown(self) -> int | None:
        """The token for text that the tokenizer cannot spell. Byte-level ones borrow a name."""
        unknown: int | None = self.tokenizer.unk_token_id
        borrowed = unknown in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id)
        return None if borrowed else unknown

    @cached_property
    def special_strings(self) -> re.Pattern[str]:
        added = getattr(self.tokenizer, "added_tokens_decoder", {}).values()
        names = {*self.tokenizer.all_special_tokens, *(str(each) for each in added if each.special)}
        return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")

    def matches(self, other: "Vocabulary") -> bool:
        """Whether every id means the same in both."""
        ours, theirs = self.tokenizer, other.tokenizer
        return ours is theirs or bool(ours.get_vocab() == theirs.get_vocab())
