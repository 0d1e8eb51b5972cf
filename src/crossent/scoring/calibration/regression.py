"""Softmax regression by Newton's method: logits = features · coefficients + a bias for each class.

Arrays have the rows on their last axis, which is faster than the reverse for few classes.
Products are written with `einsum`, because BLAS would start its threads.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

# Past this many classes, the biases' block of the Hessian is approximated by a diagonal.
_MAX_FULL_HESSIAN_CLASSES = 24
_MAX_STEPS = 60
# The weights sum to a number of rows, so this is in nats over the whole sample.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class SoftmaxRegression:
    """The data, and an independent normal prior on each parameter.

    The parameters are one vector: a coefficient for each feature, and then a bias for each class.
    `features` has shape (features, classes, rows), `truth` (classes, rows) and `weight` (rows,).
    """

    features: Floats
    truth: Floats
    weight: Floats
    prior_mean: Floats
    prior_precision: Floats

    def subset(self, rows: NDArray[np.intp]) -> Self:
        """The same problem on some of the rows."""
        features, truth = self.features.take(rows, axis=-1), self.truth.take(rows, axis=-1)
        return replace(self, features=features, truth=truth, weight=self.weight[rows])

    def predict(self, parameters: Floats) -> tuple[Floats, float]:
        """The probabilities that some parameters give, and their negative log posterior."""
        coefficients, biases = np.split(parameters, [len(self.features)])
        logits = np.einsum("f,fkn->kn", coefficients, self.features)
        logits += biases[:, None]
        logits -= logits.max(axis=0)
        at_truth = np.einsum("kn,kn->n", self.truth, logits)
        probabilities = np.exp(logits, out=logits)
        totals = probabilities.sum(axis=0)
        probabilities /= totals
        penalty = np.sum(self.prior_precision * (parameters - self.prior_mean) ** 2) / 2
        return probabilities, float(np.sum(self.weight * (np.log(totals) - at_truth)) + penalty)

    def fit(self, parameters: Floats) -> Floats:
        """The posterior mode, from a first guess, with backtracking. The problem is convex."""
        probabilities, loss = self.predict(parameters)
        for _ in range(_MAX_STEPS):
            step, decrease = self._newton_step(parameters, probabilities)
            if decrease < _TOLERANCE:
                return parameters + step
            # Far from the optimum the curvature can be nearly 0, and the step far too long.
            step /= max(1.0, np.abs(step).max() / 10)
            for _ in range(40):
                probabilities, new_loss = self.predict(parameters + step)
                if new_loss < loss:
                    break
                step /= 2
            else:
                break
            parameters, loss = parameters + step, new_loss
        return parameters

    def _newton_step(self, parameters: Floats, q: Floats) -> tuple[Floats, float]:
        """Newton's step, and the decrease in the loss that it predicts."""
        count = len(self.features)
        weighted = q * self.weight
        residuals = weighted - self.truth * self.weight
        coef_gradient = np.einsum("fkn,kn->f", self.features, residuals)
        gradient = np.append(coef_gradient, residuals.sum(axis=1))
        gradient += self.prior_precision * (parameters - self.prior_mean)

        # The Hessian's blocks: coefficients by coefficients, by biases, and biases by biases.
        centred = self.features - np.einsum("fkn,kn->fn", self.features, q)[:, None]
        weighted_centred = centred * weighted
        coef_block = np.einsum("fkn,gkn->fg", weighted_centred, centred)
        coef_block += np.diag(self.prior_precision[:count])
        cross_block = weighted_centred.sum(axis=2)
        diagonal = weighted.sum(axis=1) + self.prior_precision[count:]
        if len(q) <= _MAX_FULL_HESSIAN_CLASSES:
            bias_block = np.diag(diagonal) - np.einsum("kn,ln->kl", weighted, q)
            hessian = np.block([[coef_block, cross_block], [cross_block.T, bias_block]])
            step = -np.linalg.solve(hessian, gradient)
        else:
            # `diagonal` bounds the biases' curvature from above. Solve by the Schur complement.
            scaled = cross_block / diagonal
            schur = coef_block - scaled @ cross_block.T
            coef_step = np.linalg.solve(schur, gradient[:count] - scaled @ gradient[count:])
            step = -np.append(coef_step, (gradient[count:] - coef_step @ cross_block) / diagonal)
        return step, float(-np.sum(gradient * step) / 2)
