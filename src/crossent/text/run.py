"""Run the scorers over some text, and reduce it a pool at a time."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import repeat, tee

from crossent.text.batches import WHOLE, Scorer
from crossent.text.documents import Chunk
from crossent.text.heat_map import Excerpt
from crossent.text.records import END, Tokens
from crossent.text.summary import Summary, summarise, summarise_rival


def run(
    scorers: list[Scorer],
    chunks: Iterable[Chunk],
    excerpt: Excerpt,
    advance: Callable[[int], None],
    write: Callable[[Tokens], None] | None = None,
    span: range = WHOLE,
) -> tuple[Summary, Excerpt]:
    """The summary of the text, and the excerpt extended by it. `write` is given every token."""
    summary, ours = Summary(), scorers[0]
    for scorer, pool in _in_step(scorers, chunks, advance, span):
        if scorer is ours:
            if write:
                write(pool)
            text = pool[pool["id"] != END]
            summary += summarise(text, ours.vocabulary.unknown, ours.rival is not None)
            excerpt = excerpt.extended(text)
        else:
            summary += summarise_rival(pool, scorer.vocabulary.unknown)
    return summary, excerpt


def _in_step(
    scorers: list[Scorer], chunks: Iterable[Chunk], advance: Callable[[int], None], span: range
) -> Iterator[tuple[Scorer, Tokens]]:
    """Each scorer's pools. The one that is behind goes next, so little text waits for it."""
    copies = zip(scorers, tee(chunks, len(scorers)), strict=True)
    streams = (zip(repeat(scorer), scorer.pools(copy, advance, span)) for scorer, copy in copies)
    return merge(*streams, key=lambda each: each[1][["document", "start"]][-1].item())
