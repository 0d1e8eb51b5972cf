"""Every column of a table: its entropy, its information about a target, or its drift."""

from crossent.estimate.columns.api import columns
from crossent.estimate.columns.column import ColumnSummary, Move
from crossent.estimate.columns.result import TableSummary

__all__ = ["ColumnSummary", "Move", "TableSummary", "columns"]
