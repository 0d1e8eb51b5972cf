"""Axes, and the charts in a terminal and in Matplotlib."""

import io
import math

import numpy as np
import pytest
from rich.cells import cell_len

from crossent.report import (
    Bars,
    Datum,
    DotPlot,
    Histogram,
    Line,
    Lines,
    Node,
    Stack,
    Subject,
    Table,
    Tree,
    Trend,
    plot,
    terminal,
)
from crossent.report.axes import Axis

ESTIMATES = [Datum(0.0), Datum(1.0, (0.5, 2.0)), Datum(math.inf), Datum(math.nan)]


def test_axes_cover_their_values_with_a_few_distinct_ticks():
    random = np.random.default_rng(0)
    for _ in range(500):
        centre, spread = random.normal(size=2) * 10.0 ** random.integers(-8, 9, 2)
        values = centre + spread * random.normal(size=random.integers(1, 4))
        probabilities = 1 / (1 + np.exp(random.uniform(-20, 20, len(values))))
        for covered, build in ((values, Axis.linear), (probabilities, Axis.of_log_odds)):
            axis = build(covered)
            assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
            assert [axis.clip(value) for value in covered] == pytest.approx(covered, rel=1e-12)


@pytest.mark.parametrize("values", [[], [0], [1], [1e-300], [1 - 1e-16], [math.inf, math.nan]])
def test_an_axis_has_a_length_whatever_its_values(values):
    for axis in (Axis.linear(values), Axis.of_log_odds(values), Axis.of_labels(values)):
        assert (axis.place(-math.inf), axis.place(math.inf)) == (0, 100)


def test_the_terminal_draws_intervals_and_sparklines():
    dots = terminal.text([DotPlot("Models", "abcd", ESTIMATES, "nats", 0.0)]).splitlines()
    assert dots[2] == "b  ┊      ───────●───────────────  1.0000 (0.5000 to 2.0000)"
    assert dots[3].split() == ["c", "┊", "∞"]
    trend = terminal.text([Trend("Loss", range(2020, 2024), {"m": ESTIMATES}, "year", "nats")])
    assert trend == "Loss\nm  ▁█∞\nyear from 2020 to 2023; nats from 0.0000 to 1.0000"


def test_an_infinite_value_gets_no_bar():
    bars = Bars("b", "ab", {"loss": [math.inf, 2.0]}, "bits")
    stack = Stack("s", {"entropy": 1.0, "KL": math.inf}, "bits")
    assert terminal.text([bars]).splitlines()[1].split() == ["a", "∞"]
    assert terminal.text([stack]) == "s\n█ entropy 1 bit   ▒ KL ∞ bits"
    panels = plot.figure([bars, stack]).axes
    assert [[bar.get_width() for bar in axes.patches] for axes in panels] == [[0, 2], [0, 0]]


def test_the_terminal_isolates_right_to_left_labels_and_keeps_columns_in_line():
    assert "\u2068אב\u2069  1 : 3" in terminal.text([Tree("t", [Node("אב", "1 : 3")])])
    table = terminal.text([Table("", ["name", "n"], [("אב", 1), ("ab", 1)])])
    # Older releases of Rich give the two invisible marks a cell each.
    gap = " " * (4 - cell_len("\u2068\u2069"))
    assert table.splitlines()[1:] == [f"\u2068אב\u2069{gap}1", "ab    1"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_figure_names_its_subject_and_draws_bands_scales_and_intervals():
    line = Line("אב", [0.001, 0.02], [0.0, 0.03], intervals=[(0.0, 0.004), (0.02, 0.05)])
    figure = plot.figure(
        [
            Subject({"File": "a.csv"}),
            Lines("r", [line], "x", "y", "calibrated", log_odds=True),
            Trend("t", [r"$\nope{$", *"bcd"], {"m": ESTIMATES}, "x", "y"),
            DotPlot("d", "abcd", ESTIMATES, "nats", 0.0),
            Histogram("h", [0, 1, 2], [5, 1], "x"),
        ]
    )
    figure.savefig(io.BytesIO(), dpi=30)
    reliability, trend, dots, histogram = figure.axes
    assert figure.get_suptitle() == "File: a.csv"
    assert (reliability.get_xscale(), reliability.get_yscale()) == ("logit", "logit")
    assert reliability.collections[1].get_paths()[0].vertices[:, 1].max() == 0.05
    assert [label.get_text() for label in trend.get_xticklabels()] == [r"$\nope{$", *"bcd"]
    assert dots.collections[0].get_segments()[0].tolist() == [[0.5, 1], [2, 1]]
    assert histogram.texts[0].get_text() == "1 or more"
