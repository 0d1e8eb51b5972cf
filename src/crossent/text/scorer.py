"""Run a model on windows of tokens, batched by length, and fill in the tokens' records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossent.distributions import Rows
from crossent.errors import CrossentError, parameter
from crossent.kernels import Labels, Operations, Value, per_row
from crossent.kernels.formulas.divergences import kl
from crossent.kernels.formulas.softmax import Softmax
from crossent.kernels.formulas.statistics import surprise_at
from crossent.lm.model import LanguageModel, split_evenly
from crossent.lm.packing import Row, packed
from crossent.lm.tokenizer import Tokenizer
from crossent.text.corpus import Chunk
from crossent.text.fields import Question
from crossent.text.tokens import (
    Protocol,
    Tokens,
    Window,
    chat_tokens,
    choice_tokens,
    text_of,
    tokenize,
    windows,
    with_end,
)
from crossent.torch.batch import logit_rows
from crossent.torch.probing import without_autocast

POOL_TOKENS = 2**16
"""A pool is the windows that are sorted into batches together, and then summarised."""
WHOLE_DOCUMENT = range(2**62)
"""A span that covers any document."""
# On a CPU, a larger batch only pushes the activations out of the cache.
CPU_BATCH_TOKENS, ACCELERATOR_BATCH_TOKENS = 1024, 16384
CPU_LOGITS_BYTES, ACCELERATOR_LOGITS_BYTES = 2**25, 2**28
# With fewer rows than this, a matrix product is bound by memory bandwidth.
MIN_ROWS = 128
MAX_PADDING = 0.1
# Attention within a packed row is quadratic in its length, so very many choices take several rows.
MAX_BRANCH_TOKENS = 1024


class _Inputs(NamedTuple):
    """A row of a batch, the rows that are packed in it, and their windows."""

    row: Row
    parts: list[Row]
    windows: list[Window]

    @property
    def length(self) -> int:
        return len(self.row.ids) + 1

    @property
    def is_packed(self) -> bool:
        return len(self.parts) > 1


@dataclass(frozen=True, eq=False)
class Scorer:
    """A model with its tokenizer and protocol.

    `against` is a second model that reads the same tokens. `boundaries` flags the token ids that
    start a word, and is given only when the surprisal of words is wanted.
    """

    model: LanguageModel
    tokenizer: Tokenizer
    protocol: Protocol
    batch_size: int | None
    against: LanguageModel | None = None
    boundaries: NDArray[np.bool_] | None = None

    def pools(
        self, chunks: Iterable[Chunk], advance: Callable[[int], None], span: range = WHOLE_DOCUMENT
    ) -> Iterator[Tokens]:
        """Every token in order, with its scores. `advance` is called with the characters done.

        Only sections whose first character offset lies in `span` are scored.
        """
        pool, size = [], 0
        for section in self._sections(chunks):
            start = int(section[0].tokens["start"][0])
            if start >= span.stop:
                break
            if start < span.start:
                continue
            pool += section
            if (size := size + sum(len(window.ids) for window in section)) >= POOL_TOKENS:
                yield self._score_pool(pool, advance)
                pool, size = [], 0
        if pool:
            yield self._score_pool(pool, advance)

    def _sections(self, chunks: Iterable[Chunk]) -> Iterator[list[Window]]:
        """Each document's windows, cut into sections of about `POOL_TOKENS`.

        A reported passage never crosses the end of a pool. The cuts depend only on the document,
        so its passages do not depend on earlier documents or on which worker scores it.
        """
        for _, document in groupby(chunks, attrgetter("document")):
            first = next(document)
            if isinstance(first.content, Question):
                choices = choice_tokens(first, first.content, self.tokenizer)
                if section := [each for one in choices for each in windows([one], self.protocol)]:
                    yield section
                continue
            if first.content:
                pieces = chat_tokens(first, first.content, self.tokenizer)
            else:
                pieces = tokenize(chain([first], document), self.tokenizer)  # noqa: B031
            found = windows(pieces, self.protocol)
            section, size = [], 0
            for window in found if self.boundaries is None else with_end(found, self.protocol):
                section.append(window)
                if (size := size + len(window.ids)) >= POOL_TOKENS:
                    yield section
                    section, size = [], 0
            if section:
                yield section

    def _score_pool(self, pool: list[Window], advance: Callable[[int], None]) -> Tokens:
        self._check_token_id(max(int(window.ids.max()) for window in pool))
        for batch in self._batches(self._rows(pool)):
            done = [window for row in batch for window in row.windows]
            self._score_batch([each.row for each in batch], done)
            advance(sum(len(text_of(window.tokens)) for window in done))
        return np.concatenate([window.tokens for window in pool])

    def _rows(self, pool: list[Window]) -> Iterator[_Inputs]:
        """A row for each window, except that a question's choices share one if they can."""
        last = None
        for window in pool:
            if not len(wanted := window.wanted):
                continue
            row = Row(window.ids[:-1], wanted + (len(window.ids) - len(window.tokens) - 1))
            if last and window.tokens["choice"][0]:
                rows = [*last.parts, row]
                limit = min(self.model.max_packed_length, len(row.ids) + MAX_BRANCH_TOKENS)
                if len((joined := packed(rows)).ids) <= limit:
                    last = _Inputs(joined, rows, [*last.windows, window])
                    continue
            if last:
                yield last
            last = _Inputs(row, [row], [window])
        if last:
            yield last

    def _batches(self, rows: Iterable[_Inputs]) -> Iterator[list[_Inputs]]:
        """Batch by length, longest first, so that running out of memory happens early."""
        batch: list[_Inputs] = []
        filled = 0
        for each in sorted(rows, key=lambda each: (not each.is_packed, -each.length)):
            if batch and not (
                each.is_packed == batch[0].is_packed
                and self._fits(len(batch) + 1, batch[0].length, filled + each.length)
            ):
                yield batch
                batch, filled = [], 0
            batch.append(each)
            filled += each.length
        if batch:
            yield batch

    def _fits(self, count: int, length: int, filled: int) -> bool:
        if self.batch_size:
            return count <= self.batch_size
        if not all(model.batch_invariant for model in self.models):
            return False
        limit = CPU_BATCH_TOKENS if self._on_cpu else ACCELERATOR_BATCH_TOKENS
        if not all(model.layer for model in self.models):
            limit = self._rows_at_once
        return count * (length - 1) <= limit and filled >= (1 - MAX_PADDING) * count * length

    def _score_batch(self, rows: Sequence[Row], batch: Sequence[Window]) -> None:
        """Write the models' figures for these rows into the records of their windows."""
        wanted = [window.wanted for window in batch]
        labels = [w.ids[each - len(w.tokens)] for w, each in zip(batch, wanted, strict=True)]
        with torch.no_grad(), without_autocast(self.model.device):
            figures = self._field_values(rows, torch.tensor(np.concatenate(labels)))
        parts = np.split(figures, np.cumsum([len(each) for each in wanted[:-1]]), axis=1)
        for window, indexes, part in zip(batch, wanted, parts, strict=True):
            if np.isnan(part).any():
                model = self.models[0 if np.isnan(part[0]).any() else -1]
                raise CrossentError(
                    f"the logits of {model.info.name} for document {window.tokens['document'][0]} "
                    "hold NaN or infinity. If it is in half precision, try "
                    + parameter(model.dtype_option, "float32")
                )
            for name, values in zip(self._fields, part, strict=True):
                window.tokens[name][indexes] = values

    def _field_values(self, rows: Sequence[Row], labels: Tensor) -> NDArray[np.float64]:
        """An array of shape (fields, wanted positions)."""
        limit = self._rows_at_once
        parts = (model.logits(rows, limit) for model in self.models)
        found = [
            self._predictions(*each)
            for each in zip(split_evenly(labels, limit), *parts, strict=True)
        ]
        return torch.cat(found, 1).cpu().double().numpy()

    def _predictions(self, labels: Tensor, logits: Any, against: Any = None) -> Tensor:
        ids = torch.arange(self.model.vocab_size, dtype=torch.float32, device=logits.device)
        values = predictions(
            self._fields,
            Labels(labels.to(ids.device)),
            logit_rows(logits, "logits"),
            None if against is None else logit_rows(against, "logits"),
            Rows(ids),
            None if self.boundaries is None else Rows(ids.new_tensor(self.boundaries)),
        )
        return torch.stack(values)

    def _check_token_id(self, largest: int) -> None:
        for model in self.models:
            if largest >= model.known_tokens:
                raise CrossentError(
                    f"the tokenizer gives token {largest:,}, but {model.info.name} knows "
                    f"only {model.known_tokens:,}. Use the model's own tokenizer"
                )

    @property
    def models(self) -> list[LanguageModel]:
        return [self.model] if self.against is None else [self.model, self.against]

    @property
    def _on_cpu(self) -> bool:
        return bool(self.model.device.type == "cpu")

    @property
    def _rows_at_once(self) -> int:
        limit = CPU_LOGITS_BYTES if self._on_cpu else ACCELERATOR_LOGITS_BYTES
        return max(MIN_ROWS, limit // (4 * self.model.vocab_size))

    @property
    def _fields(self) -> tuple[str, ...]:
        words = () if self.boundaries is None else ("boundary",)
        paired = () if self.against is None else ("against_surprise", "against_guess", "kl")
        return "surprise", "entropy", "guess", *words, *paired


@per_row(outputs=None)
def predictions(
    xp: Operations,
    names: tuple[str, ...],
    label: Labels,
    model: Rows,
    against: Rows | None,
    ids: Rows,
    boundaries: Rows | None,
) -> tuple[Value, ...]:
    """The kernel that gives the named fields of a token's record, from logits or a `Head`.

    `ids` is 0, 1, 2… over the vocabulary, and `boundaries` is 1 for tokens that start a word.
    """
    q = Softmax(xp, model, with_entropy=True)
    found = {
        "surprise": surprise_at(xp, q, label),
        "entropy": q.entropy,
        "guess": _argmax(xp, q, ids),
    }
    if boundaries is not None:
        flagged = xp.each(lambda z, flag: xp.where(flag > 0, z, -inf), q.values, boundaries.values)
        part = Softmax(xp, Rows(flagged, "logits"))
        found["boundary"] = xp.where(
            part.valid, (q.top - part.top) + (q.log_norm - part.log_norm), inf
        )
    if against is not None:
        # Its entropy is unused, but identical arithmetic makes KL(model ‖ model) exactly 0.
        p = Softmax(xp, against, with_entropy=True)
        found["against_surprise"] = surprise_at(xp, p, label)
        found["against_guess"] = _argmax(xp, p, ids)
        found["kl"] = kl(xp, p, q)
    return tuple(found[name] for name in names)


def _argmax(xp: Operations, q: Softmax, ids: Rows) -> Value:
    """The argmax. The lowest id wins a tie."""
    return -xp.max(lambda z, number: xp.where(z == q.top, -number, -inf), q.values, ids.values)
