"""Textbook values, and the inputs on which other libraries go wrong, on every back end."""

from math import copysign, inf, log

import exact
import numpy as np
import pytest

from crossent import (
    Counts,
    Logits,
    binary_cross_entropy,
    conditional_entropy,
    cross_entropy,
    decompose,
    entropy,
    js_divergence,
    kl_divergence,
    log_loss,
    mutual_information,
    nll,
    perplexity,
    surprise,
)


def close(value, rel=1e-14):
    return pytest.approx(value, rel=rel, abs=0)


@pytest.mark.parametrize(
    ("measure", "rows", "bits"),
    [
        (entropy, [Counts([8, 1])], 0.5032583347756457),
        (entropy, [[0.5, 0.5]], 1),
        (entropy, [[0.25] * 4], 2),
        (entropy, [[1 / 2, 1 / 4, 1 / 8, 1 / 8]], 1.75),
        (entropy, [Logits([0, 0, -inf])], 1),
        (entropy, [Counts([1e308, 1e308])], 1),
        (entropy, [Counts([5e-324, 5e-324])], 1),
        (cross_entropy, [[1 / 2, 1 / 4, 1 / 8, 1 / 8], [0.25] * 4], 2),
        (kl_divergence, [[1 / 2, 1 / 4, 1 / 8, 1 / 8], [0.25] * 4], 0.25),
        (kl_divergence, [[0.5, 0.5], [0.9, 0.1]], 0.7369655941662061),
        (cross_entropy, [[0.5, 0.5], [0.9, 0.1]], 1.736965594166206),
        (kl_divergence, [[0.9, 0.1], [0.5, 0.5]], 0.5310044064107188),
        (cross_entropy, [[0.9, 0.1], [0.5, 0.5]], 1),
        (cross_entropy, [[0.9, 0.1], [0.1, 0.9]], 3.0049355947431313),
        (cross_entropy, [[0.5, 0.5], [1, 0]], inf),
        (kl_divergence, [[0.5, 0.5], [1, 0]], inf),
        (kl_divergence, [Logits([0, -2000]), Logits([0, -inf])], inf),
        (kl_divergence, [[1, 0], [0.5, 0.5]], 1),
        (js_divergence, [[1, 0], [0, 1]], 1),
    ],
)
def test_textbook_values(path, measure, rows, bits):
    assert path(measure, *rows, base=2) == close(bits)


def test_surprise_of_single_events(repeat):
    found = surprise(repeat([0.95, 0.03, 0, 1]), base=2)[-4:]
    assert found == close([0.0740006, 5.0588937, inf, 0], rel=1e-6)
    assert copysign(1, found[-1]) == 1


def test_surprise_of_counts_and_logits(path):
    chickens = surprise(path.sized(Counts([8, 1])), base=2).ravel()
    assert chickens[:2] == close([0.169925, 3.169925], rel=1e-6)
    assert surprise(path.sized(Logits([40, 0]))).flat[0] == close(4.248354255e-18, rel=1e-9)


@pytest.mark.parametrize("certain", [[1, 0], Counts([0, 3]), Logits([7, -inf])])
def test_certainty_has_entropy_zero_and_not_minus_zero(path, certain):
    found = path(entropy, certain)
    assert (found, copysign(1, found)) == (0, 1)


def test_perplexity_counts_equally_likely_outcomes(path):
    assert path(perplexity, [0.25] * 4) == close(4)
    assert path(perplexity, [1, 0], [0.125, 0.875]) == close(8)
    assert path(perplexity, [1, 0], Logits([0, 1000])) == inf


def test_log_loss(repeat):
    y = repeat([1, 1, 0])
    assert log_loss(y, repeat([0.8, 0.9, 0.3])) == close(0.22839300363692283)
    assert log_loss(y, repeat([0.8, 0.9, 0.3]), base=2) == close(0.32950145, rel=1e-7)
    assert log_loss(y, repeat([1.0, 1.0, 0.0])) == 0
    assert log_loss(repeat([1, 0]), repeat([1.0, 1.0])) == inf


def test_infinite_log_odds(repeat):
    found = binary_cross_entropy(repeat([1, 0, 0]), Logits(repeat([inf, 1, inf])))
    assert found[-3:] == close([0, 1.313261688, inf], rel=1e-9)


def test_a_question_that_splits_twenty_things_seven_to_thirteen(repeat):
    table = Counts(repeat([[1, 0]] * 7 + [[0, 1]] * 13))
    assert mutual_information(table, base=2) == close(0.934068, rel=1e-6)
    assert conditional_entropy(table) == 0


def test_kl_of_nearly_equal_probabilities(path):
    found = path(kl_divergence, [0.1, 0.2, 0.7], [0.1 + 1e-10, 0.2, 0.7 - 1e-10])
    assert found == close(5.7143e-20, rel=1e-5)


@pytest.mark.parametrize("rows", [1, 3])
def test_kl_of_long_rows_of_nearly_equal_float32_logits(rows):
    random = np.random.default_rng(0)
    z = (3 * random.standard_normal(50_257)).astype(np.float32)
    w = (z + 1e-3 * random.standard_normal(50_257)).astype(np.float32)
    with exact.mp.workdps(30):
        true = float(exact.kl_divergence(*(exact.normalised(row, "logits") for row in (z, w))))
    assert 2e-7 < true < 1e-6
    assert kl_divergence(Logits(np.tile(z, (rows, 1))), Logits(w)) == close([true] * rows, rel=1e-5)


def test_a_model_gains_nothing_by_summing_to_more_than_one(path):
    assert path(cross_entropy, [0.5, 0.5], [0.5001, 0.5001]) == path(entropy, [0.5, 0.5]) == log(2)


@pytest.mark.parametrize("measure", [kl_divergence, js_divergence])
@pytest.mark.parametrize("form", [np.asarray, Counts, Logits])
def test_divergence_from_itself_is_exactly_zero(path, measure, form):
    row = form(np.random.default_rng(1).dirichlet(np.ones(11)))
    assert path(measure, row, row) == 0


def test_subnormal_probabilities(path):
    assert path(kl_divergence, [0.5, 0.5], [1, 1e-310]) == close(356.207542234, rel=1e-11)
    assert 0 <= path(js_divergence, [0, 1], [5e-324, 1]) < 1e-300
    assert path(cross_entropy, [1, 0], Counts([1e-300, 1e300])) == close(600 * log(10))


def test_js_of_nearly_equal_float32(path):
    found = path(js_divergence, np.float32([0.25, 0.75]), np.float32([0.2501, 0.7499]))
    assert found == close(6.665e-9, rel=1e-4)


def test_classes_give_the_order_of_the_columns(repeat):
    q = repeat([[0.25, 0.75], [0.5, 0.5]])
    found = nll(repeat(["cat", "dog"]), q, classes=["dog", "cat"])
    assert found[-2:] == close([-log(0.75), log(2)])


def test_decompose_splits_each_outcome(repeat):
    split = decompose(repeat([[0.5, 0.5, 0]]), Counts([9, 1, 0]), base=2)
    assert (split.entropy[-1], split.kl[-1]) == close((1, 0.7369655941662061))
    assert split.q == close([0.9, 0.1, 0])
    assert split.entropy_terms[-1] == close([0.5, 0.5, 0])
    assert split.kl_terms[-1] == close([0.5 * log(5 / 9, 2), 0.5 * log(5, 2), 0])
    assert split.cross_entropy_terms[-1] == close(split.entropy_terms[-1] + split.kl_terms[-1])
