import heapq
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from crossent import Counts, CrossentError, Logits
from crossent.coding import huffman

BAG = {"blue": 1 / 2, "red": 1 / 4, "green": 1 / 8, "orange": 1 / 8}
counts = st.lists(st.integers(1, 1000), min_size=2, max_size=40)


def least_length(weights):
    heap, total = sorted(weights), 0
    while len(heap) > 1:
        merged = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, merged)
        total += merged
    return total / sum(weights)


@pytest.mark.parametrize(("p", "bits"), [([0.25] * 4, 2), (BAG, 1.75), ([1, 0, 0, 0], 0)])
def test_the_bags_of_coins_take_as_many_questions_as_their_entropy(p, bits):
    code = huffman(p)
    assert (code.expected_length, code.entropy_bits) == approx((bits, bits))


@pytest.mark.parametrize(
    ("p", "q", "parts"),
    [
        (BAG, dict.fromkeys(BAG, 0.25), (2, 1.75, 0.25, 0)),
        ([0.5, 0.5], [0.9, 0.1], (1, 1, 0.7369655941662, -0.7369655941662)),
    ],
)
def test_a_code_for_the_wrong_beliefs_splits_its_cost(p, q, parts):
    code = huffman(p, q)
    assert (code.expected_length, code.entropy_bits, code.kl_bits, code.whole_bits) == approx(parts)


@given(counts)
def test_the_code_is_optimal_complete_and_canonical(weights):
    code = huffman(Counts(weights))
    words = list(code.codewords.values())
    paid = sum(weights[outcome] * len(word) for outcome, word in code.codewords.items())
    assert code.expected_length == approx(least_length(weights)) == paid / sum(weights)
    assert code.entropy_bits - 1e-12 <= code.expected_length < code.entropy_bits + 1
    assert sum(Fraction(1, 2 ** len(word)) for word in words) == 1
    assert not any(b.startswith(a) for a in words for b in words if a != b)
    assert words == sorted(words)
    assert list(code.codewords) == sorted(code.codewords, key=lambda o: (len(code.codewords[o]), o))


@given(counts)
def test_the_tree_spells_the_codewords_and_its_gains_add_up_to_the_entropy(weights):
    code = huffman(Counts(weights))
    for outcome, word in code.codewords.items():
        step = code.tree[0]
        for bit in word:
            step = code.tree[step.no if bit == "1" else step.yes]
        assert step.items == (str(outcome),)
    assert code.tree[0].bits_left == approx(code.entropy_bits)
    assert sum(step.probability * step.gain_bits for step in code.tree) == approx(code.entropy_bits)


@given(st.lists(st.sampled_from(list(BAG)), max_size=30), st.integers(1, 3))
def test_sequences_come_back_and_every_cut_is_an_error(sequence, block):
    code, sequence = huffman(BAG, block=block), sequence * block
    bits = code.encode(sequence)
    assert code.decode(bits) == sequence
    for cut in range(len(bits)):
        with pytest.raises(CrossentError, match="cut off"):
            code.decode(bits[:cut], len(sequence))


def test_a_cut_inside_a_codeword_is_an_error_without_the_count():
    with pytest.raises(CrossentError, match="cut off: it ends in 11"):
        huffman(BAG).decode("011")


def test_one_outcome_needs_no_question():
    code = huffman({"heads": 1, "tails": 0})
    assert (code.codewords, code.encode(["heads"] * 3)) == ({"heads": ""}, "")
    assert code.decode("", 3) == ["heads"] * 3
    assert "no question is needed" in str(code)


def test_an_outcome_that_the_model_rules_out_has_no_codeword():
    code = huffman(BAG, {"blue": 0.5, "red": 0.5})
    assert (code.ruled_out, code.expected_length) == (["green", "orange"], math.inf)
    assert "no codeword for 'green' and 'orange'" in str(code)


def test_a_logit_too_low_for_a_probability_still_gets_a_codeword():
    assert huffman(Logits([0, -2000, -math.inf])).codewords == {0: "0", 1: "1"}


def test_blocks_close_on_the_entropy():
    code = huffman({"H": 0.9, "T": 0.1}, block=10)
    assert code.by_block[:3] == approx([1, 1.29 / 2, 1.598 / 3])
    assert all(0 < bits - 0.4689955 < 1 / size for size, bits in enumerate(code.by_block, 1))
    assert code.codewords[("H",) * 10] == code.to_dict()["codewords"]["H" * 10]


def test_codewords_of_a_thousand_bits():
    code = huffman(Counts(0.5 ** np.arange(1000)))
    assert code.decode(code.encode(np.array([999, 0, 998]))) == [999, 0, 998]
    assert "999" in code.to_dot()
    assert "too large to draw" in code.to_html()


def test_series_are_matched_by_label():
    assert huffman(pd.Series(BAG), pd.Series(BAG)[::-1]).expected_length == 1.75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: huffman([3, 4]), r"pass Counts\(p\)"),
        (lambda: huffman([[0.5, 0.5]] * 2), "one distribution"),
        (lambda: huffman(BAG, block=0), "block= takes from 1 to 22"),
        (lambda: huffman(BAG, block=12), "smaller block="),
        (lambda: huffman(BAG).encode(["red", "pink"]), "'pink', at position 1, is not an outcome"),
        (lambda: huffman([0.5, 0.5, 0]).encode([2]), "has probability 0"),
        (lambda: huffman(BAG, block=2).encode(["red"]), "whole blocks of 2"),
        (lambda: huffman(BAG).decode("012"), "bit 3 is '2'"),
        (lambda: huffman(BAG).decode(b"01"), "a string of 0s and 1s"),
        (lambda: huffman([1]).decode(""), "count"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(CrossentError, match=message):
        call()
