"""The files of `--tokens` and `--words`, written as the pools go by."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from crossent.errors import CrossentError
from crossent.files import PathLike, check_output
from crossent.tables.buffers import from_numpy, from_texts
from crossent.tables.writing import row_file
from crossent.text.batches import Scorer
from crossent.text.records import Tokens
from crossent.text.words import Word, Words
from crossent.units import Unit

Write = Callable[[Tokens], None]


@contextmanager
def token_files(
    tokens: PathLike | None, words: PathLike | None, scorer: Scorer, unit: Unit, inputs: set[Path]
) -> Iterator[Write]:
    """A function that adds a pool to each of the files that were asked for."""
    if tokens and words and Path(tokens).resolve() == Path(words).resolve():
        raise CrossentError(f"two outputs are both {tokens}. Give each its own name.")
    with ExitStack() as files:
        add_tokens = tokens and files.enter_context(row_file(tokens, inputs))
        add_words = words and files.enter_context(row_file(words, inputs))
        gatherer = None if scorer.boundaries is None else Words(scorer.boundaries)

        def write(pool: Tokens) -> None:
            if add_tokens:
                add_tokens(_token_rows(pool[pool["scored"]], scorer, unit))
            if add_words and gatherer:
                add_words(_word_rows(list(gatherer.completed_by(pool)), unit))

        yield write
        # An iterator names its files only as it goes.
        for path in filter(None, [tokens, words]):
            check_output(path, inputs)


def _token_rows(tokens: Tokens, scorer: Scorer, unit: Unit) -> pa.RecordBatch:
    lengths = np.fromiter(map(len, tokens["text"]), np.int64)
    columns = {
        "document": from_numpy(tokens["document"]),
        "start": from_numpy(tokens["start"]),
        "end": from_numpy(tokens["start"] + lengths),
        "token": from_texts(tokens["text"].tolist()),
        "token_id": from_numpy(tokens["id"]),
        "position": from_numpy(tokens["position"]),
        f"surprise_{unit.name}": _amounts(tokens["surprise"], unit),
        f"entropy_{unit.name}": _amounts(tokens["entropy"], unit),
        "top_guess": from_texts(scorer.vocabulary.spell(tokens["guess"])),
    }
    if scorer.rival:
        columns |= {
            f"against_{unit.name}": _amounts(tokens["rival_surprise"], unit),
            "against_top_guess": from_texts(scorer.vocabulary.spell(tokens["rival_guess"])),
            f"kl_{unit.name}": _amounts(tokens["kl"], unit),
        }
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _word_rows(words: list[Word], unit: Unit) -> pa.RecordBatch:
    def numbers(name: str) -> pa.Array:
        return from_numpy(np.array([getattr(word, name) for word in words], np.int64))

    columns = {
        **{name: numbers(name) for name in ("document", "start", "end")},
        "word": from_texts([word.word for word in words]),
        "tokens": numbers("tokens"),
        f"surprisal_{unit.name}": _amounts([word.surprisal for word in words], unit),
        f"uncorrected_{unit.name}": _amounts([word.uncorrected for word in words], unit),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _amounts(nats: Any, unit: Unit) -> pa.Array:
    """Rounded to float32, past whose digits a model has nothing to say. NaN is an empty cell."""
    values = np.divide(nats, np.log(unit.base)).astype(np.float32)
    return from_numpy(values, valid=~np.isnan(values))
