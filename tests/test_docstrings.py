"""The docstrings of public names have the sections from which the API reference is built."""

import importlib
import inspect
import re

import pytest

pytest.importorskip("torch")

MODULES = ["crossent", "crossent.torch", "crossent.text", "crossent.coding", "crossent.estimate"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if not inspect.isclass(value)}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}


def sections(value):
    """The text of each Google-style section of a docstring, by its title."""
    return dict(re.findall(r"^(\w+):\n((?: .*\n|\n)+)", f"{inspect.getdoc(value)}\n", re.MULTILINE))


def documented_arguments(function):
    return set(re.findall(r"^    \**(\w+).*?:", sections(function).get("Args", ""), re.MULTILINE))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_arguments_result_and_errors_with_an_example(name):
    function = FUNCTIONS[name]
    assert documented_arguments(function) == set(inspect.signature(function).parameters)
    assert {"Returns", "Raises", "Examples"} <= set(sections(function))
    assert ">>>" in sections(function)["Examples"]


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_documents_its_arguments_or_attributes(name):
    assert CLASSES[name].__doc__
    if not issubclass(CLASSES[name], Exception):
        assert {"Args", "Attributes"} & set(sections(CLASSES[name]))


@pytest.mark.parametrize("name", [*MODULES, *PUBLIC])
def test_doctests_are_in_the_examples_section(name):
    """Anywhere else, Markdown renders `>>>` as nested quotations."""
    value = PUBLIC[name] if name in PUBLIC else importlib.import_module(name)
    assert inspect.getdoc(value).count(">>>") == sections(value).get("Examples", "").count(">>>")
