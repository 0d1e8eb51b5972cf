"""Moved to `crossent.tables.frames` and `crossent.internals.dask`."""

from crossent.internals.dask import default_client
from crossent.tables.frames import is_dask_frame

__all__ = ["default_client", "is_dask_frame"]
