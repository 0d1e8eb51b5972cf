"""The compiled kernels in the places where programs run."""

import os
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import crossent
from crossent import Counts, Logits

SETUP = """
import numpy as np, crossent
p = np.full((4000, 128), 1 / 128)
def check(p=p):
    assert np.allclose(crossent.entropy(p, base=2), 7)
"""


def run_python(code, **environment):
    script = SETUP + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_import_and_small_input_load_nothing_heavy():
    run_python("""
        import sys
        check(p[:10])
        crossent.kl_divergence([0.5, 0.5], {"a": 0.9, "b": 0.1})
        heavy = {"numba", "llvmlite", "duckdb", "pyarrow", "matplotlib", "torch", "jax", "rich"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
        check()
        assert "numba" in sys.modules
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork():
    run_python(
        """
        import multiprocessing, threading
        def child():
            check()
            assert threading.active_count() == 2
        check()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
    """,
        NUMBA_NUM_THREADS="2",
        OMP_NUM_THREADS="2",
    )


def test_where_no_cache_can_be_written():
    # The tests may run as root, whom no permission stops.
    run_python("""
        import numba.core.caching
        def refuse(self):
            raise PermissionError
        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        check()
    """)


def test_where_numba_is_switched_off():
    run_python("check()", NUMBA_DISABLE_JIT="1")


def test_on_a_processor_without_wide_vectors(tmp_path):
    run_python(
        """
        for dtype in ("float64", "float16"):
            check(p.astype(dtype))
        z = crossent.Logits(np.float32([[40, 0, -np.inf]] * 9001))
        assert np.allclose(crossent.nll([0] * 9001, z), 4.248354255e-18, rtol=1e-5, atol=0)
    """,
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_from_several_threads_at_once():
    inputs = np.random.default_rng(0).dirichlet(np.ones(100), (16, 3000))
    with ThreadPoolExecutor(8) as pool:
        assert_allclose(
            list(pool.map(crossent.entropy, inputs)), scipy.stats.entropy(inputs, axis=-1)
        )


@pytest.mark.parametrize("outcomes", [3, 100])
def test_the_thread_count_changes_no_bit(outcomes, monkeypatch):
    p = np.random.default_rng(0).dirichlet(np.full(outcomes, 0.1), 3_000_000 // outcomes)
    threaded = crossent.entropy(p)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(crossent.entropy(p), threaded)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: crossent.entropy(Counts(a.ravel())),
        lambda a: crossent.entropy(Counts(a), axis=0),
        lambda a: crossent.decompose(Logits(a), Logits(a[0])),
        lambda a: crossent.mutual_information(Counts(a)),
        lambda a: crossent.log_loss(a.ravel(), a.ravel(), sample_weight=a.ravel()),
        lambda a: crossent.log_loss(np.broadcast_to(1, a.size // 2), Counts(a.reshape(-1, 2))),
    ],
)
def test_no_temporary_is_the_size_of_the_input(call):
    array = np.full((2000, 1000), 0.5)
    call(array)
    tracemalloc.start()
    call(array)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 50


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
def test_nothing_past_the_end_of_an_array_is_read():
    run_python("""
        import ctypes, mmap
        size = 64 * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        guard = ctypes.c_void_p(memory.ctypes.data + size)
        assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
        for rows, columns in [(7001, 3), (201, 101)]:
            z = memory[:size].view(float)[-rows * columns :].reshape(rows, columns)
            last = np.full(rows, columns - 1)
            assert np.allclose(crossent.nll(last, crossent.Logits(z)), np.log(columns))
            try:
                crossent.nll(last + 1, crossent.Logits(z))
            except crossent.LabelError:
                continue
            raise AssertionError("a label out of range passed")
    """)
