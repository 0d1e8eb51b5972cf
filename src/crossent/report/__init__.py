"""Reports: a result yields blocks (sentences, tables, charts), and a renderer draws them.

There are renderers for the terminal, HTML and Matplotlib, and none knows what the figures mean.
Each is imported on first use, so importing this package loads no Rich, Jinja2 or Matplotlib.
"""

from crossent.report.blocks import (
    MAX_ROWS,
    AnnotatedText,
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
    Node,
    Note,
    Stack,
    Table,
    Tree,
    listed,
    visible,
)
from crossent.report.result import Result, strict_json

__all__ = [
    "MAX_ROWS",
    "AnnotatedText",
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
