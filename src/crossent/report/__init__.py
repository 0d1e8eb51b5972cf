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
from crossent.report.files import check_output, strict_json, whole_file, write_text
from crossent.report.result import Result
from crossent.report.wording import BITS, NATS, Percent, Unit, counted, listed, number, visible

__all__ = [
    "BITS",
    "MOST_ROWS",
    "NATS",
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
    "Percent",
    "Result",
    "Stack",
    "Table",
    "Tree",
    "Unit",
    "check_output",
    "counted",
    "listed",
    "number",
    "strict_json",
    "visible",
    "whole_file",
    "write_text",
]
