"""Each of these fails if Numba changes the private part that `jit` relies on."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from numba.core.errors import NumbaError

from crossent.internals.numba import has_feature, jit

MAIN = """
import sys
from numba.extending import register_jitable
from crossent.internals.numba import jit
from helper import offset

register_jitable(offset)

def add(x):
    return x + offset()

add = jit(add, calls=[offset])
print(add(1), len(add.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    """The result of a compiled function, its cache hits, and whether the compiler was loaded."""
    (tmp_path / "main.py").write_text(MAIN)

    def run(offset, **environment):
        (tmp_path / "helper.py").write_text(f"def offset(): return {offset}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment
        command = [sys.executable, "-B", tmp_path / "main.py"]
        return subprocess.check_output(command, env=environment, text=True).strip()

    return run


def test_the_cache_loads_without_the_compiler_and_notices_a_callee_that_changed(run):
    assert [run(1), run(1), run(5)] == ["2 0 True", "2 1 False", "6 0 True"]


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
def test_a_cache_file_that_was_cut_short_is_written_again(run, tmp_path, kind):
    run(1)
    (file,) = tmp_path.rglob(f"*.{kind}")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert [run(1), run(1)] == ["2 0 True", "2 1 False"]


def test_a_cache_file_that_cannot_be_written_is_done_without(run, tmp_path):
    run(1)
    (file,) = tmp_path.rglob("*.nbc")
    file.unlink()
    file.mkdir()
    assert run(1) == "2 0 True"


def test_a_function_without_reference_counts_cannot_allocate():
    with pytest.raises(NumbaError, match="NRT"):
        jit(lambda size: np.zeros(size).sum(), reference_counts=False)(3)


def test_the_features_of_the_processor_are_known():
    assert has_feature("neon" if platform.machine().lower() in ("arm64", "aarch64") else "sse2")
    assert not has_feature("no such feature")
