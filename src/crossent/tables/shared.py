"""Moved to `crossent.tables.distributed`."""

from crossent.tables.distributed import SharedFile

__all__ = ["SharedFile"]
