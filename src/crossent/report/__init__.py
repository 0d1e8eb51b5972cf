"""Reports: a result yields blocks (sentences, tables, charts), and a renderer draws them.

There are renderers for the terminal, HTML and Matplotlib, and none knows what the figures mean.
Each is imported on first use, so importing this package loads no Rich, Jinja2 or Matplotlib.
"""

from crossent.report.blocks import (
    MAX_ROWS,
    AnnotatedText,
    Block,
    Figure,
    Figures,
    Game,
    HeatMap,
    Layer,
    Lead,
    Link,
    Node,
    Note,
    Subject,
    Table,
    Tree,
)
from crossent.report.charts import Bars, Datum, DotPlot, Histogram, Line, Lines, Stack, Trend
from crossent.report.result import Result, strict_json
from crossent.report.strings import listed, shortened, visible

__all__ = [
    "MAX_ROWS",
    "AnnotatedText",
    "Bars",
    "Block",
    "Datum",
    "DotPlot",
    "Figure",
    "Figures",
    "Game",
    "HeatMap",
    "Histogram",
    "Layer",
    "Lead",
    "Line",
    "Lines",
    "Link",
    "Node",
    "Note",
    "Result",
    "Stack",
    "Subject",
    "Table",
    "Tree",
    "Trend",
    "listed",
    "shortened",
    "strict_json",
    "visible",
]
