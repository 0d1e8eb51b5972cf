"""Simulated predictions, and the answer that plain NumPy gives for them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from crossent import CrossentError, score
from crossent.cli.options import as_option

ANIMALS = ["dog", "cat", "very_big_bird"]


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def draw(random, p):
    return (p.cumsum(axis=1)[:, :-1] < random.random((len(p), 1))).sum(axis=1)


@dataclass
class Case:
    y: np.ndarray
    p: np.ndarray

    @property
    def losses(self):
        return -np.log(self.p[np.arange(len(self.y)), self.y])

    @property
    def loss(self):
        return pytest.approx(self.losses.mean(), rel=1e-12)

    @property
    def names(self):
        return np.array(ANIMALS)[self.y]

    def frame(self, pattern="{}", label="label"):
        columns = {pattern.format(name): self.p[:, i] for i, name in enumerate(ANIMALS)}
        return pd.DataFrame({label: self.names} | columns)


def simulate(rows=200, classes=3, seed=0):
    """A calibrated model."""
    random = np.random.default_rng(seed)
    p = softmax(random.normal(0, 1.5, (rows, classes)))
    return Case(draw(random, p), p)


def refusal(data, **options):
    with pytest.raises(CrossentError) as caught:
        score(data, **options)
    return str(caught.value)


def command_refusal(data, **options):
    """The same error, with its parameters spelled as the command spells them."""
    with pytest.raises(CrossentError) as caught:
        score(data, **options)
    return caught.value.message.spelled(as_option)


def report(result):
    return " ".join(str(result).split())
