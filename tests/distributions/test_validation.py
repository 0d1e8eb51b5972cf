"""Bad input gets an error that says what, where and what to do."""

from math import inf, nan

import numpy as np
import pandas as pd
import pytest

import crossent
from crossent import Counts, CrossentError, Logits, entropy, kl_divergence, log_loss, nll

COIN = [0.5, 0.5]


@pytest.mark.parametrize("rows", [3, 20_001])
@pytest.mark.parametrize("outcomes", [2, 50])
@pytest.mark.parametrize(
    ("form", "bad", "message"),
    [
        (np.asarray, [3, 4], r"sums to 7, not 1. If these are counts, pass Counts\(.\)"),
        (np.asarray, [0.5, 0.5004], "sums to 1.0004"),
        (np.asarray, [0, 0], "sums to 0"),
        (np.asarray, [-1.2, -0.36], r"has a negative value, -1.2, .* pass Logits\(.\)"),
        (np.asarray, [1, -1e-320], "has a negative value"),
        (np.asarray, [1, nan], "has NaN for outcome 1"),
        (np.asarray, [inf, 0], r"has \+inf for outcome 0"),
        (Counts, [0, 0], "has only zeros"),
        (Counts, [-1, -2], "has a negative value"),
        (Counts, [inf, 2], r"has \+inf"),
        (Logits, [0, nan], "has NaN"),
        (Logits, [inf, 0], r"has \+inf"),
        (Logits, [-inf, -inf], "has only -inf"),
    ],
)
def test_a_bad_row_is_named(form, bad, message, outcomes, rows):
    good = np.full((rows, outcomes), 1 / outcomes)
    values = good.copy()
    values[-1] = bad + [-inf if form is Logits else 0] * (outcomes - 2)
    for name, call in [
        ("p", lambda: entropy(form(values))),
        ("q", lambda: kl_divergence(form(good), form(values))),
        ("q", lambda: log_loss(np.zeros(rows, int), form(values))),
    ]:
        with pytest.raises(
            crossent.DistributionError, match=f"^row {rows - 1} of {name} {message}"
        ):
            call()
    with pytest.raises(crossent.DistributionError, match=f"^p {message}"):
        entropy(form(values[-1]))


@pytest.mark.parametrize(
    "measure",
    [crossent.cross_entropy, crossent.js_divergence, crossent.perplexity, crossent.decompose],
)
def test_every_measure_checks_both_sides(measure, repeat):
    good, bad = repeat([COIN, COIN]), repeat([COIN, [1.5, -0.5]])
    for name, pair in [("p", (bad, good)), ("q", (good, bad))]:
        with pytest.raises(CrossentError, match=f"row 1 of {name} has a negative"):
            measure(*pair)


@pytest.mark.parametrize(
    ("y", "q", "message"),
    [
        ([0, 2], COIN, "element 1 of y is 2.0, not between 0 and 1"),
        ([0, nan], COIN, "element 1 of y is NaN"),
        ([0, 1], [0.5, 1.5], r"element 1 of q is 1.5, .*Logits\(q\)"),
        ([1, 0], [0.5, -1e-30], "element 1 of q is -1e-30"),
        ([0, 1], [0.5, nan], "element 1 of q is NaN"),
        (["no", "yes"], COIN, "y holds 'no'.* y == positive_label"),
        ([0, 2], [COIN, COIN], "label 2 in row 1 of y is not a column of q"),
        ([0, -1], [COIN, COIN], "label -1 in row 1 of y"),
        ([0, 2**40], [COIN, COIN], "label 1099511627776 in row 1 of y"),
        ([0, 0.5], [COIN, COIN], "label 0.5 in row 1 of y is not a column index"),
        ([0, nan], [COIN, COIN], "row 1 of y has no label"),
        (["cat", "dog"], [COIN, COIN], r"label 'cat' in row 0 .* pass classes="),
        ([[0], [1]], COIN, "never broadcast"),
        ([[0], [1]], [COIN, COIN], "never broadcast"),
        ([0, 1], [[0.5], [0.5]], "one column"),
        ([0, 1, 1], [COIN, COIN], "one label for each row"),
        ([COIN], [COIN, COIN], "never broadcast"),
    ],
)
def test_bad_labels_and_predictions(y, q, message, repeat):
    with pytest.raises(CrossentError, match=message):
        log_loss(repeat(y), repeat(q))


FRAME = pd.DataFrame({"a": [0.5, 0.9], "b": [0.5, 0.1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: entropy([]), "p is empty"),
        (lambda: entropy({}), "p is empty"),
        (lambda: entropy(np.zeros((0, 3))), "p is empty"),
        (lambda: log_loss([], []), "is empty"),
        (lambda: entropy(0.5), "p is one number"),
        (lambda: entropy(None), "p is one number"),
        (lambda: entropy([COIN, [1.0]]), "not all of one length"),
        (lambda: entropy(["a", "b"]), "'a', which is not a number.*Counts.of"),
        (lambda: entropy(pd.DataFrame({"a": [1.0], "id": ["7"]})), "'7', which is not a number"),
        (lambda: entropy([1j, 0]), "complex"),
        (lambda: entropy(pd.Series([1, None], dtype="Int64")), "has NaN"),
        (lambda: entropy(np.ma.array(COIN, mask=[0, 1])), "masked"),
        (lambda: entropy(COIN, axis=1), "no axis 1"),
        (lambda: entropy(COIN, base=1), "base= must be"),
        (lambda: entropy(FRAME.set_axis(["x", "y"]) * [1, 2]), "row 'x' of p sums to 1.5"),
        (lambda: crossent.surprise([3, 4]), r"element 0 of p is 3.0.*Counts\(p\)"),
        (lambda: kl_divergence(COIN, [1.0]), "p has 2 outcomes but q has 1"),
        (lambda: kl_divergence([COIN] * 2, [COIN] * 3), "do not broadcast"),
        (lambda: kl_divergence({"a": 1}, {"b": 1}), "no label in common"),
        (lambda: kl_divergence(pd.Series(COIN, ["a", "a"]), {"a": 1}), "'a' is repeated"),
        (lambda: kl_divergence(FRAME, FRAME[::-1]), "sort_index"),
        (lambda: kl_divergence(FRAME.set_axis([3, 4]), FRAME.set_axis([4, 5])), "q has no 3"),
        (lambda: nll(["a", "c"], FRAME), "label 'c' in row 1 .* classes: 'a' and 'b'"),
        (lambda: nll([0, 1], FRAME), "label 0 in row 0 .* classes"),
        (lambda: nll(["a", None], FRAME), "row 1 of labels has no label"),
        (lambda: nll(["a", "b"], FRAME, classes=["b", "a"]), "another order"),
        (lambda: nll([0], [COIN], classes="abc"), "3 classes, but q has 2"),
        (lambda: log_loss([0, 1], COIN, classes=[1, 0]), r"P\(y = 1\)"),
        (lambda: log_loss([0, 1], Counts([1, 2])), "not Counts"),
        (lambda: log_loss([0, 1], COIN, clip=0.7), "clip= must"),
        (lambda: log_loss([0, 1], COIN, sample_weight=[2, -1]), "row 1 of sample_weight is -1"),
        (lambda: log_loss([0, 1], COIN, sample_weight=[0, 0]), "every sample_weight is 0"),
        (lambda: log_loss([0, 1], COIN, sample_weight=[1]), "never broadcast"),
        (lambda: crossent.mutual_information(COIN), "rows and columns"),
        (lambda: crossent.mutual_information([[1, 2], [3, 4]]), r"sums to 10.*Counts\(joint\)"),
        (lambda: crossent.conditional_entropy(Counts([[1, 2], [3, -3]])), "negative"),
        (lambda: crossent.conditional_entropy(Logits([[1, 2], [3, nan]])), "NaN"),
        (lambda: Counts.of([1.0, nan]), "missing value"),
        (lambda: Counts.of([[1, 2], [3, 4]]), "cannot count"),
        (lambda: nll(["a"], [COIN], classes={"b": 1, "a": 0}), "Pass a list"),
        (lambda: crossent.mutual_information(Counts(np.full((2, 2), 1e308))), "overflow"),
        (lambda: Counts.of({"a": 3}), "already counted"),
    ],
)
def test_other_bad_input(call, message):
    with pytest.raises(CrossentError, match=message):
        call()
