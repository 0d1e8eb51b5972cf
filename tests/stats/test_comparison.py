import numpy as np
import pytest
from scipy import stats

from crossent.stats.comparison import PairedSums, rank_clusters, rank_rows


def by_rows(losses):
    return rank_rows(PairedSums.of(None, losses))


def by_clusters(losses):
    return rank_clusters(np.ones(losses.shape[1]), losses)


both = pytest.mark.parametrize("rank", [by_rows, by_clusters])


@both
def test_two_models_get_the_paired_t_interval(rank):
    first = np.array([3.0, 1.0, 4.0, 1.0, 5.0])
    second = first - [0.1, 0.2, 0.3, 0.4, 0.5]
    best, other = rank(np.array([first, second]))
    assert (best.model, best.difference.mean, best.interval, best.tied) == (1, 0, None, True)
    assert other.interval == pytest.approx(stats.ttest_rel(first, second).confidence_interval())
    assert (other.loss, other.tied) == (pytest.approx(2.8), False)


@both
@pytest.mark.parametrize("gap", [0, 0.1])
def test_the_intervals_cover_together_although_the_best_was_picked(rank, gap):
    random, means = np.random.default_rng(0), gap * np.arange(8)
    hits = []
    for _ in range(400):
        best, *others = rank(random.normal(means[:, None], 1, (8, 60)) + random.exponential(9, 60))
        truths = means - means[best.model]
        hits.append(all(s.interval[0] <= truths[s.model] <= s.interval[1] for s in others))
    assert np.mean(hits) > 0.94


def test_batches_merge_and_agree_with_clusters_of_one_row():
    random = np.random.default_rng(0)
    weights = random.uniform(0, 2, 3000) * (random.random(3000) > 0.1)
    weighted = random.exponential([[1.2], [1.0], [1.01], [2.0]], (4, 3000)) * weights
    parts = [PairedSums.of(weights[at], weighted[:, at]) for at in np.split(np.arange(3000), 3)]
    merged, expected = rank_rows(sum(parts[::-1], PairedSums())), rank_clusters(weights, weighted)
    assert [each.tied for each in merged] == [True, True, False, False]
    for ours, theirs in zip(merged, expected, strict=True):
        assert (ours.model, ours.loss) == (theirs.model, pytest.approx(theirs.loss))
        assert ours.interval == pytest.approx(theirs.interval, abs=1e-4)


@both
def test_infinite_identical_and_lone_models(rank):
    _, twin, infinite = rank(np.array([[1, np.inf, 3], [1, 2, 3], [1, 2, 3]]))
    assert (twin.model, twin.interval, twin.tied) == (2, (0, 0), True)
    assert (infinite.interval, infinite.tied) == ((np.inf, np.inf), False)
    _, other = rank(np.array([[1, np.inf], [np.inf, 2]]))
    assert other.tied
    assert "infinite" in other.difference.reason
    assert len(rank(np.ones((1, 3)))) == 1
