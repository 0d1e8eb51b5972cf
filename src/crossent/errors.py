"""The errors that crossent raises. Each message says what is wrong, where, and what to do."""

import importlib
from types import ModuleType


class CrossentError(ValueError):
    """The base of every error that bad input causes."""


class DistributionError(CrossentError):
    """Values that are not a distribution: NaN, negative, or with the wrong sum."""


class ShapeError(CrossentError):
    """Inputs that are empty, or whose shapes do not fit together."""


class LabelError(CrossentError):
    """A label that is missing, repeated or unknown."""


class TableError(CrossentError):
    """A file or data frame that cannot be read, or whose columns are unclear."""


class MissingExtraError(CrossentError, ImportError):
    """A feature whose optional dependencies are not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'this needs {error.name}. In a clone of crossent, run: pip install ".[{extra}]"'
        ) from error
