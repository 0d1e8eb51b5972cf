import numpy as np
import pytest

from crossent.scoring.calibration.linear import products, solve


@pytest.mark.parametrize("size", [0, 3, 200])
def test_the_pieces_give_numpys_answers(size):
    a, b = np.random.default_rng(0).normal(size=(2, size, 503))
    np.testing.assert_allclose(products(a, b), a @ b.T, atol=1e-9)
    np.testing.assert_allclose(solve(a @ a.T, b), np.linalg.solve(a @ a.T, b), atol=1e-12)
