"""Summaries of made-up tokens: their sums, size, passages and intervals."""

from functools import reduce
from operator import add

import numpy as np
import pytest

pytest.importorskip("transformers")

from crossent.stats.intervals import from_clusters
from crossent.text.summary import MAX_CUTS, read_tally, summarise
from crossent.text.tokens import TOKEN


def made_up(surprise, documents=1):
    tokens, length = np.zeros(len(surprise), TOKEN), len(surprise) // documents
    tokens["document"], places = np.divmod(np.arange(len(surprise)) + length, length)
    tokens["start"], tokens["position"] = 4 * places, places % 64 + 1
    tokens["text"], tokens["bytes"], tokens["scored"] = "word", 4, True
    tokens["surprise"] = surprise
    return tokens


def summary(tokens):
    return summarise(tokens, unknown_id=None, paired=False)


@pytest.mark.parametrize("documents", [1, 5, 100])
def test_summaries_add_in_any_order_and_stay_small(documents):
    tokens = made_up(np.random.default_rng(0).exponential(3, 20_000), documents)
    parts = [summary(part) for part in np.array_split(tokens, 37)]
    numbers, sums = summary(tokens).stretches.read()
    assert max(documents, MAX_CUTS / 2) <= len(numbers) <= documents + MAX_CUTS
    for total in (reduce(add, parts), reduce(add, parts[::-1])):
        assert total.stretches.read()[1].surprise == pytest.approx(sums.surprise)
        _, (counts, nats) = read_tally(total.positions)
        assert (counts[0], nats.sum()) == (
            sum(tokens["position"] == 1),
            pytest.approx(sums.surprise.sum()),
        )


@pytest.mark.parametrize("documents", [1, 40])
def test_the_interval_covers_the_truth_when_neighbours_are_correlated(documents):
    random, covered = np.random.default_rng(1), 0
    for _ in range(200):
        topics = random.normal(size=40).repeat(100) if documents > 1 else 0
        drift = np.convolve(random.normal(size=4039), np.ones(40) / 5, "valid")
        _, sums = summary(made_up(9 + topics + drift, documents)).stretches.read()
        low, high = from_clusters(sums.surprise.sum() / 4000, sums.tokens, sums.surprise).interval
        covered += low < 9 < high
    assert 180 <= covered <= 198


def test_passages_are_the_costliest_runs_and_neither_overlap_nor_span_documents():
    surprise = np.ones(400)
    surprise[50:62], surprise[195:205] = 5, 9
    runs = [run for _, run in summary(made_up(surprise, documents=2)).passages.runs]
    assert [(run["document"][0], run["start"][0] // 4) for run in runs[:3]] == [
        (1, 50),
        (1, 188),
        (2, 0),
    ]
    places = np.concatenate(runs)[["document", "start"]].tolist()
    assert len(set(places)) == len(places)
