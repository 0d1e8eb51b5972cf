"""Moved to `crossent.cluster.worker`."""

from crossent.cluster.worker import gap_in_heap

__all__ = ["gap_in_heap"]
