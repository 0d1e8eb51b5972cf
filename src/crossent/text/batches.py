"""Windows in, scored tokens out: a pool of windows at a time, in batches of like length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossent.distributions import Rows
from crossent.errors import CrossentError
from crossent.kernels import Labels
from crossent.lm.model import LanguageModel, evenly
from crossent.lm.tokenizer import Vocabulary
from crossent.text.documents import Chunk
from crossent.text.records import Tokens, spelled
from crossent.text.statistics import predictions
from crossent.text.tokenising import tokenise
from crossent.text.windows import Protocol, Window, windows, with_end
from crossent.torch.batch import logit_rows
from crossent.torch.probing import without_autocast

POOL_TOKENS = 2**16
WHOLE = range(2**62)
# On a CPU, a larger batch only pushes the activations out of the cache.
CPU_BATCH_TOKENS, ACCELERATOR_BATCH_TOKENS = 1024, 16384
CPU_LOGITS_BYTES, ACCELERATOR_LOGITS_BYTES = 2**25, 2**28
# With fewer rows than this, a product spends its time on reading the weights.
FEWEST_ROWS = 128
MOST_PADDING = 0.1


@dataclass(frozen=True, eq=False)
class Scorer:
    """A model, and perhaps a `rival` that reads the same tokens. `boundaries` is for words."""

    model: LanguageModel
    vocabulary: Vocabulary
    protocol: Protocol
    batch_size: int | None
    rival: LanguageModel | None = None
    boundaries: NDArray[np.bool_] | None = None

    def pools(
        self, chunks: Iterable[Chunk], advance: Callable[[int], None], span: range = WHOLE
    ) -> Iterator[Tokens]:
        """Every token, in order, with its scores. `advance` hears of the characters done.

        Only the sections that start within `span`, in their document's characters, are taken.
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
                yield self._scored(pool, advance)
                pool, size = [], 0
        if pool:
            yield self._scored(pool, advance)

    def _sections(self, chunks: Iterable[Chunk]) -> Iterator[list[Window]]:
        """Each document's windows, cut every pool's worth.

        No passage crosses the end of a pool. Since only a document decides where it is cut, its
        passages do not depend on what came before it, or on which worker has it.
        """
        for _, document in groupby(chunks, attrgetter("document")):
            found = windows(tokenise(document, self.vocabulary), self.protocol)
            section, size = [], 0
            for window in found if self.boundaries is None else with_end(found, self.protocol):
                section.append(window)
                if (size := size + len(window.ids)) >= POOL_TOKENS:
                    yield section
                    section, size = [], 0
            if section:
                yield section

    def _scored(self, pool: list[Window], advance: Callable[[int], None]) -> Tokens:
        for batch in self._batches([window for window in pool if window.rows]):
            self._fill(batch)
            advance(sum(len(spelled(window.tokens)) for window in batch))
        return np.concatenate([window.tokens for window in pool])

    def _batches(self, pool: list[Window]) -> Iterator[list[Window]]:
        """The longest windows first, so that too little memory shows at once."""
        batch: list[Window] = []
        filled = 0
        for window in sorted(pool, key=lambda window: -len(window.ids)):
            if batch and not self._fits(
                len(batch) + 1, len(batch[0].ids), filled + len(window.ids)
            ):
                yield batch
                batch, filled = [], 0
            batch.append(window)
            filled += len(window.ids)
        if batch:
            yield batch

    def _fits(self, count: int, length: int, filled: int) -> bool:
        if self.batch_size:
            return count <= self.batch_size
        most = CPU_BATCH_TOKENS if self._on_cpu else ACCELERATOR_BATCH_TOKENS
        if not all(model.layer for model in self.models):
            most = self._rows_at_once
        return count * (length - 1) <= most and filled >= (1 - MOST_PADDING) * count * length

    def _fill(self, batch: Sequence[Window]) -> None:
        """Write the models' figures into the records of these windows."""
        ids = np.zeros((len(batch), len(batch[0].ids)), np.int64)
        wanted = np.zeros(ids.shape, bool)
        for row, window in enumerate(batch):
            ids[row, : len(window.ids)] = window.ids
            wanted[row, len(window.ids) - window.rows : len(window.ids)] = True
        self._check(int(ids.max()))
        with torch.no_grad(), without_autocast(self.model.module.device):
            figures = self._figures(*map(torch.tensor, (ids[:, :-1], wanted[:, 1:], ids[wanted])))
        parts = np.split(figures, np.cumsum([window.rows for window in batch[:-1]]), axis=1)
        for window, part in zip(batch, parts, strict=True):
            if np.isnan(part).any():
                raise CrossentError(
                    f"the logits for document {window.tokens['document'][0]} hold NaN or infinity. "
                    "If the model is in half precision, try --dtype float32"
                )
            for name, values in zip(self._names, part, strict=True):
                window.tokens[name][-window.rows :] = values

    def _figures(self, inputs: Tensor, wanted: Tensor, labels: Tensor) -> NDArray[np.float64]:
        """A line for each name, with a value for each wanted place."""
        rows, most = wanted.flatten().nonzero()[:, 0], self._rows_at_once
        parts = (model.logits(inputs, rows, most) for model in self.models)
        found = [
            self._predictions(*each) for each in zip(evenly(labels, most), *parts, strict=True)
        ]
        return torch.cat(found, 1).cpu().double().numpy()

    def _predictions(self, labels: Tensor, logits: Any, rival: Any = None) -> Tensor:
        ids = torch.arange(self.model.outcomes, dtype=torch.float32, device=logits.device)
        values = predictions(
            self._names,
            Labels(labels.to(ids.device)),
            logit_rows(logits, "logits"),
            None if rival is None else logit_rows(rival, "logits"),
            Rows(ids),
            None if self.boundaries is None else Rows(ids.new_tensor(self.boundaries)),
        )
        return torch.stack(values)

    def _check(self, largest: int) -> None:
        for model in self.models:
            if largest >= model.embeddings:
                raise CrossentError(
                    f"the tokenizer gives token {largest:,}, but {model.description.name} knows "
                    f"only {model.embeddings:,}. Use the model's own tokenizer"
                )

    @property
    def models(self) -> list[LanguageModel]:
        return [self.model] if self.rival is None else [self.model, self.rival]

    @property
    def _on_cpu(self) -> bool:
        return bool(self.model.module.device.type == "cpu")

    @property
    def _rows_at_once(self) -> int:
        most = CPU_LOGITS_BYTES if self._on_cpu else ACCELERATOR_LOGITS_BYTES
        return max(FEWEST_ROWS, most // (4 * self.model.outcomes))

    @property
    def _names(self) -> tuple[str, ...]:
        words = () if self.boundaries is None else ("boundary",)
        rival = () if self.rival is None else ("rival_surprise", "rival_guess", "kl")
        return "surprise", "entropy", "guess", *words, *rival
