"""No module imports itself by way of others. `lint-imports` checks the layers of packages."""

import graphlib

import grimp
import pytest


def import_cycle(package):
    """The modules of one cycle, or None. Imports in functions and for type checking count."""
    graph = grimp.build_graph(package, cache_dir=None)
    importers = {name: graph.find_modules_that_directly_import(name) for name in graph.modules}
    try:
        graphlib.TopologicalSorter(importers).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_there_is_no_import_cycle():
    cycle = import_cycle("crossent")
    assert cycle is None, " imports ".join(cycle)


@pytest.mark.parametrize("block", ["def lazily():", "if TYPE_CHECKING:"])
def test_a_deferred_import_closes_a_cycle(block, tmp_path, monkeypatch):
    package = tmp_path / "cyclic"
    package.mkdir()
    (package / "__init__.py").write_text("from cyclic.report import render")
    (package / "report.py").write_text(f"{block}\n    from cyclic import Result")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(import_cycle("cyclic")) == {"cyclic", "cyclic.report"}
