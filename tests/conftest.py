"""Settings for all tests: Hypothesis is deterministic, and CI lets only expected tests skip."""

import os
import re
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no deadline, since a kernel's first call compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class HelperFinder(FileFinder):
    """Finds the helpers in tests/, which is on `sys.path`, but never the folder tests/torch.

    Where PyTorch is absent, `import torch` would give that folder as a namespace package.
    """

    def find_spec(self, fullname, target=None):
        return None if fullname == "torch" else super().find_spec(fullname, target)


TESTS = str(Path(__file__).parent)
sys.path_importer_cache[TESTS] = HelperFinder(TESTS, (SourceFileLoader, [".py"]))


class UnexpectedSkips:
    """A plugin that fails a skipped test or module, unless its reason matches a pattern.

    Without it, a test whose dependency is never installed in CI is a check that cannot fail.
    """

    def __init__(self, pattern):
        self.pattern = pattern

    def check(self, report):
        # pytest also reports an expected failure as skipped.
        if report.skipped and not hasattr(report, "wasxfail"):
            path, line, reason = report.longrepr
            if not (self.pattern and re.search(self.pattern, reason)):
                report.outcome = "failed"
                report.longrepr = (
                    f"{path}:{line}: {reason}\nThis reason is not in CROSSENT_EXPECTED_SKIPS."
                )
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return self.check((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.check((yield))


def pytest_configure(config):
    """CROSSENT_EXPECTED_SKIPS is a regular expression. Empty allows no skip; unset allows any."""
    if (pattern := os.environ.get("CROSSENT_EXPECTED_SKIPS")) is not None:
        # Hooks in this file would reach only tests/. A plugin reaches the doctests too.
        config.pluginmanager.register(UnexpectedSkips(pattern))
