import numpy as np
import pytest

from crossent.kernels import compile_from
from crossent.stats.rankings import Highest
from crossent.stats.sampling import draw_candidates, finish_sample

ROWS = 5000


def draw(rows, losses, weights=None, capacity=ROWS, threshold=0.0):
    return draw_candidates(
        rows, losses, weights, capacity=capacity, threshold=threshold, payload=lambda kept: {}
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_the_compiled_loop_gives_the_same_priorities_as_numpy(weighted):
    random = np.random.default_rng(0)
    losses = np.append(random.exponential(1, ROWS - 3), [0, 1e9, np.inf])
    weights = random.integers(0, 4, ROWS).astype(float)
    weights.flags.writeable = False
    given = np.arange(ROWS) + 10**10, losses, weights if weighted else None
    with compile_from(0):
        compiled = draw(*given, threshold=2.0).records()
    with compile_from(np.inf):
        plain = draw(*given, threshold=2.0).records()
    assert 100 < len(plain["row"]) < ROWS - 100
    np.testing.assert_equal(compiled, plain)


def test_the_sample_stands_for_all_the_rows_however_they_are_batched():
    rows, losses = np.arange(ROWS), np.random.default_rng(0).exponential(1, ROWS)
    whole = finish_sample(draw(rows, losses, capacity=500), losses.mean())
    parts = (draw(part, losses[part], capacity=500) for part in np.array_split(rows, 7)[::-1])
    np.testing.assert_equal(finish_sample(sum(parts, Highest()), losses.mean()), whole)
    assert len(whole["row"]) == 500
    assert whole["copies"].sum() == pytest.approx(ROWS, rel=0.15)
    assert whole["weight"] @ whole["loss"] == pytest.approx(losses.mean())
