"""Moved to `crossent.tables.formats`."""

from crossent.tables.formats import row_file

__all__ = ["row_file"]
