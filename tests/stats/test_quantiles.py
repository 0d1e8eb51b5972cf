import numpy as np
import pytest

from crossent.stats.quantiles import Quantiles


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize(("size", "error"), [(50_000, 0), (300_000, 1e-3)])
def test_edges_do_not_depend_on_the_batches(size, error, offset):
    x = np.random.default_rng(0).standard_cauchy(size) + offset
    edges = Quantiles.of(x).edges(10)
    assert sum(map(Quantiles.of, np.array_split(np.sort(x), 7)), Quantiles()).edges(10) == edges
    assert (edges[0], edges[-1]) == (x.min(), x.max())
    shares = [np.mean(x <= edge) for edge in edges[1:]]
    assert shares == pytest.approx(np.arange(1, 11) / 10, abs=error + 1e-9)
