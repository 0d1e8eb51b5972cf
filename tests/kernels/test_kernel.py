"""A new formula, as a contributor would write one, on each back end."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import crossent
from crossent.distributions import Rows
from crossent.kernels import compile_from, per_row

PACKAGE = Path(crossent.__file__).parent


@per_row(outputs=2)
def moments(xp, p, q):
    gaps = xp.each(lambda x, y: x - y, p.values, q.values)
    squares = xp.each(lambda gap: gap * gap, gaps)
    return xp.sum(lambda x: x, squares) / xp.length(gaps), xp.max(lambda x: x, gaps)


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "plain"])
@pytest.mark.parametrize("shape", [(1,), (3,), (40,), (5, 3), (5, 40)])
def test_a_formula_that_uses_each_runs_on_any_shape(shape, threshold):
    p, q = np.random.default_rng(0).random((2, *shape))
    with compile_from(threshold):
        assert_allclose(moments(Rows(p), Rows(q)), [((p - q) ** 2).mean(-1), (p - q).max(-1)])


@pytest.fixture
def in_a_copy(tmp_path):
    """Runs Python on a copy of the package, which a test may edit."""
    shutil.copytree(PACKAGE, tmp_path / "crossent", ignore=shutil.ignore_patterns("__pycache__"))
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}
    return lambda code: subprocess.check_output(
        [sys.executable, "-B", "-c", code], env=environment, text=True
    )


def test_an_edited_formula_is_compiled_again(in_a_copy, tmp_path):
    code = (
        "import crossent, numpy; print(crossent.entropy(numpy.full((99, 256), 1 / 256), base=2)[0])"
    )
    assert float(in_a_copy(code)) == pytest.approx(8)
    assert list(tmp_path.rglob("*entropy*.nbc"))
    # The formula's own file stays as it was, and it is the only one that Numba would watch.
    file = tmp_path / "crossent/kernels/formulas/one_pass.py"
    file.write_text(file.read_text().replace("term_sum / mass", "2 * term_sum / mass"))
    assert float(in_a_copy(code)) == pytest.approx(16)


def test_the_cache_key_depends_on_every_formula_and_back_end(in_a_copy):
    keys = in_a_copy("""if True:
        import pathlib, crossent
        from crossent.internals.numba import source_digest
        from crossent.kernels.backends.cpu.compiler import CpuSignature, cache_key
        from crossent.kernels.formulas.statistics import entropy

        package = pathlib.Path(crossent.__file__).parent
        for file in package.glob("kernels/**/*.py"):
            file.write_text(file.read_text() + "#")
            source_digest.cache_clear()
            print(cache_key(CpuSignature(entropy, (), (), (), 64, True, False)))
    """).split()
    assert len(set(keys)) == len(list(PACKAGE.glob("kernels/**/*.py"))) > 10
