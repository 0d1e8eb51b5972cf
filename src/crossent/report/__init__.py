"""Sentences, tables and charts that a result hands over, as terminal text, a page or a figure.

This package knows nothing of what the figures mean. Importing it loads no Rich, Jinja2 or
Matplotlib: each renderer is imported when it is first used.
"""

from crossent.report.blocks import (
    MOST_ROWS,
    Bars,
    Block,
    Figure,
    Figures,
    Game,
    HeatMap,
    Histogram,
    Layer,
    Lead,
    Line,
    Lines,
    Marked,
    Node,
    Note,
    Stack,
    Table,
    Tree,
)
from crossent.report.result import Result, strict_json
from crossent.report.wording import listed, visible

__all__ = [
    "MOST_ROWS",
    "Bars",
    "Block",
    "Figure",
    "Figures",
    "Game",
    "HeatMap",
    "Histogram",
    "Layer",
    "Lead",
    "Line",
    "Lines",
    "Marked",
    "Node",
    "Note",
    "Result",
    "Stack",
    "Table",
    "Tree",
    "listed",
    "strict_json",
    "visible",
]
