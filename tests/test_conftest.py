"""With CROSSENT_EXPECTED_SKIPS set, as in CI, any other skip is a failure."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

def test_passes(): pass

@pytest.mark.xfail
def test_fails_as_expected(): assert False

@pytest.mark.skipif(True, reason="needs a GPU")
def test_marked(): pass

def test_imports(): pytest.importorskip("an_absent_peer")
"""
SKIPS = {"test_some.py::test_marked", "test_some.py::test_imports", "test_module.py"}


@pytest.mark.parametrize(
    ("expected", "options", "failures"),
    [
        (None, [], set()),
        ("a GPU|an_absent", [], set()),
        ("a GPU", ["-p", "xdist.plugin", "-n1"], SKIPS - {"test_some.py::test_marked"}),
        ("", [], SKIPS),
    ],
    ids=["unset", "all expected", "one expected, under xdist", "none expected"],
)
def test_only_expected_skips_pass(expected, options, failures, tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text(
        "import pytest; pytest.importorskip('an_absent_extra')"
    )
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("CROSSENT_EXPECTED_SKIPS", None)
    if expected is not None:
        environment["CROSSENT_EXPECTED_SKIPS"] = expected
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert set(re.findall(r"^(?:FAILED|ERROR) (\S+)", run.stdout, re.MULTILINE)) == failures
    assert run.returncode == bool(failures)
    assert "1 passed" in run.stdout
    assert "1 xfailed" in run.stdout
