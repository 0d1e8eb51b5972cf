import numpy as np
import pyarrow as pa
import pytest

from crossent.kernels import compile_from
from crossent.stats.mergeable import Tally, sum_by_code

ROWS = 5000


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
def test_sums_by_code(threshold, weighted):
    random = np.random.default_rng(0)
    codes, weights = random.integers(0, 7, ROWS), random.integers(0, 4, ROWS).astype(float)
    weights.flags.writeable = False
    columns = {"weight": weights} if weighted else {}
    columns["loss"] = np.append(random.exponential(1, ROWS - 3), [0, 1e9, np.inf])
    with compile_from(threshold):
        found = sum_by_code(codes, 8, columns)
    assert list(found) == ["rows", *columns]
    for name, values in ({"rows": np.ones(ROWS)} | columns).items():
        expected = [values[codes == code].sum() for code in range(8)]
        np.testing.assert_allclose(found[name], expected, rtol=1e-13)


def test_a_code_out_of_range_writes_nowhere():
    with compile_from(0), pytest.raises(IndexError):
        sum_by_code(np.array([0, -1]), 2, {"loss": np.ones(2)})


def test_hashes_past_the_limit_are_pooled_and_keep_their_named_totals():
    hashes = np.arange(20, dtype=np.uint64)
    parts = (
        Tally.of(pa.array(part), {"weight": np.ones(5), "loss": part * 1.0}, max_keys=8)
        for part in np.split(hashes, 4)
    )
    keys, sums = sum(parts, Tally()).totals()
    assert len(keys) == 8
    assert (sums["weight"].sum(), sums["loss"].sum()) == (20, hashes.sum())
