"""Softmax regression by Newton's method: logits = features · slopes + a bias for each class.

Arrays have the classes on their first axis and the rows on their last, which is the faster way
round for few classes. Products are written with `einsum`, because BLAS would start its threads.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

# Past this many classes, the biases are updated as if they did not affect each other.
_MOST_COUPLED = 24
_MOST_STEPS = 60
# The weights sum to a number of rows, so this is in nats over the whole sample.
_ENOUGH_GAIN = 0.02


@dataclass(frozen=True)
class Regression:
    """The data, and a normal prior on the parameters: first the slopes, then the biases."""

    features: Floats
    truth: Floats
    weight: Floats
    centre: Floats
    precision: Floats

    def of_rows(self, rows: NDArray[np.intp]) -> Self:
        """The same problem on some of the rows."""
        features, truth = self.features.take(rows, axis=-1), self.truth.take(rows, axis=-1)
        return replace(self, features=features, truth=truth, weight=self.weight[rows])

    def predict(self, parameters: Floats) -> tuple[Floats, float]:
        """The probabilities that some parameters give, and what `fit` minimises."""
        slopes, biases = np.split(parameters, [len(self.features)])
        logits = np.einsum("f,fkn->kn", slopes, self.features)
        logits += biases[:, None]
        logits -= logits.max(axis=0)
        at_truth = np.einsum("kn,kn->n", self.truth, logits)
        probabilities = np.exp(logits, out=logits)
        totals = probabilities.sum(axis=0)
        probabilities /= totals
        penalty = np.sum(self.precision * (parameters - self.centre) ** 2) / 2
        return probabilities, float(np.sum(self.weight * (np.log(totals) - at_truth)) + penalty)

    def fit(self, parameters: Floats) -> Floats:
        """The best parameters, from a first guess. The problem is convex."""
        probabilities, loss = self.predict(parameters)
        for _ in range(_MOST_STEPS):
            step, gain = self._newton_step(parameters, probabilities)
            if gain < _ENOUGH_GAIN:
                return parameters + step
            # Far from the optimum the curvature can be nearly 0, and the step far too long.
            step /= max(1.0, np.abs(step).max() / 10)
            for _ in range(40):
                probabilities, lower = self.predict(parameters + step)
                if lower < loss:
                    break
                step /= 2
            else:
                break
            parameters, loss = parameters + step, lower
        return parameters

    def _newton_step(self, parameters: Floats, q: Floats) -> tuple[Floats, float]:
        """The step to the minimum of the local quadratic, and how far that lies below."""
        count = len(self.features)
        weighted = q * self.weight
        errors = weighted - self.truth * self.weight
        gradient = np.append(np.einsum("fkn,kn->f", self.features, errors), errors.sum(axis=1))
        gradient += self.precision * (parameters - self.centre)

        centred = self.features - np.einsum("fkn,kn->fn", self.features, q)[:, None]
        spread = centred * weighted
        slopes = np.einsum("fkn,gkn->fg", spread, centred) + np.diag(self.precision[:count])
        cross = spread.sum(axis=2)
        diagonal = weighted.sum(axis=1) + self.precision[count:]
        if len(q) <= _MOST_COUPLED:
            biases = np.diag(diagonal) - np.einsum("kn,ln->kl", weighted, q)
            step = -np.linalg.solve(np.block([[slopes, cross], [cross.T, biases]]), gradient)
        else:
            # `diagonal` bounds the biases' curvature from above. Eliminate them, then go back.
            scaled = cross / diagonal
            first = np.linalg.solve(
                slopes - scaled @ cross.T, gradient[:count] - scaled @ gradient[count:]
            )
            step = -np.append(first, (gradient[count:] - first @ cross) / diagonal)
        return step, float(-np.sum(gradient * step) / 2)
