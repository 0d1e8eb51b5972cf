import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from crossent.scoring.calibration.regression import Fold, Parameters, Prior, fit, fit_without_each

START = Parameters(np.zeros(2 + 3 * 2), np.zeros(3))


def fold(seed, rows=4000):
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(2, 3, rows)), random.normal(size=(3, 2, rows))
    truth = np.eye(3)[(shared[0] + own[:, 1] + random.gumbel(size=(3, rows))).argmax(axis=0)].T
    arrays = truth, random.exponential(0.05, rows), random.normal(size=(3, rows)) / 3, shared, own
    return Fold(*(array.astype(np.float32) for array in arrays))


def loss(part, x):
    logits = part.offset + np.tensordot(x[:2], part.shared, 1) + x[8:, None]
    logits += np.einsum("kf,kfn->kn", x[2:8].reshape(3, 2), part.own)
    return -np.sum(part.weight * part.truth * log_softmax(logits, axis=0))


def test_the_hessian_is_that_of_finite_differences():
    part, x, steps = fold(0), np.linspace(-1, 1, 11), 1e-3 * np.eye(11)
    found = part.derivatives(Parameters(x[:8], x[8:]))
    expected = [
        [
            sum(i * j * loss(part, x + i * a + j * b) for i in (1, -1) for j in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    cross = found.cross_hessian
    hessian = np.block([[found.hessian, cross], [cross.T, found.bias_hessian]])
    assert hessian == pytest.approx(np.array(expected) / 4e-6, abs=1e-3)


def test_the_fits_with_and_without_each_fold_are_scipys():
    folds = [fold(seed) for seed in range(3)]
    whole = fit(folds, Prior(np.eye(8), 1.0), START)
    fits = [whole.parameters, *fit_without_each(folds, whole)[:1]]
    for found, kept in zip(fits, (folds, folds[1:]), strict=True):
        best = minimize(
            lambda x, kept=kept: sum(loss(f, x) for f in kept) + x @ x / 2, np.zeros(11)
        )
        assert np.concatenate(found) == pytest.approx(best.x, abs=0.005)
