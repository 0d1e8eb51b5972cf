"""Following an error's advice leads to the right figure."""

import re

import numpy as np
import pytest
from sklearn import metrics

from crossent import (
    Counts,
    DistributionError,
    Logits,
    binary_cross_entropy,
    entropy,
    log_loss,
    perplexity,
)

CHOSEN = np.array([0.5, 0.125, 0.25, 0.25])


@pytest.mark.parametrize("p", [CHOSEN, np.log(CHOSEN), -np.log(CHOSEN)])
def test_the_perplexity_of_chosen_tokens(p):
    with pytest.raises(DistributionError, match="tokens that were chosen") as caught:
        perplexity(p)
    assert not re.search("Logits|Counts", str(caught.value))
    formula = re.search(r"is (np\.exp.*)\.$", str(caught.value))[1]
    assert eval(formula, {"np": np, "p": p}) == pytest.approx(4)


@pytest.mark.parametrize(("p", "form"), [(np.log([0.5, 0.5]), "Logits"), ([3, 1], "Counts")])
def test_the_perplexity_of_a_whole_distribution(p, form):
    with pytest.raises(DistributionError, match=rf"pass {form}\(p\)"):
        perplexity(p)


@pytest.mark.parametrize("y", [[[1, 1, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, 0]]])
def test_several_labels_in_a_row_point_to_the_binary_loss(y):
    q = np.array([[0.9, 0.8, 0.1], [0.2, 0.7, 0.4]])
    for model in (q, Logits(np.log(q / (1 - q)))):
        with pytest.raises(DistributionError, match=r"not 1\. If a row .* binary_cross_entropy"):
            log_loss(y, model)
        expected = metrics.log_loss(np.ravel(y), q.ravel())
        assert binary_cross_entropy(y, model).mean() == pytest.approx(expected)


def test_masked_values_are_to_be_left_out_and_not_filled():
    masked = np.ma.array([0.5, 0.5], mask=[0, 1])
    for p in (masked, Counts(masked), [masked, masked], {"a": masked, "b": masked}):
        with pytest.raises(DistributionError, match=r"masked values\. Leave out"):
            entropy(p)


def test_distributions_in_columns_are_not_taken_for_counts():
    with pytest.raises(DistributionError, match=r"but each column does\. Transpose p"):
        entropy([[0.9, 0.8], [0.1, 0.2]])
