import io
import math
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from browser import DESKTOP, PHONE, fits_the_screen, open_page  # noqa: F401

from crossent.errors import MissingExtraError
from crossent.report import (
    Bars,
    Figure,
    Figures,
    Histogram,
    Lead,
    Line,
    Lines,
    Note,
    Result,
    Stack,
    Table,
    page,
)
from crossent.units import Percent

MARKUP = r"<img src=x onerror=alert(1)>[/b]$\nope{$"


@dataclass(frozen=True, repr=False)
class Sample(Result):
    """Every kind of block, with the same word wherever text can go."""

    title = "Sample"
    word: str = "cat"
    classes: int = 2

    def to_dict(self):
        return {}

    def blocks(self):
        word = self.word
        labels = [f"{word} {index}" for index in range(self.classes)]
        losses = [math.inf, *np.linspace(2, 0, self.classes - 1)]
        rows = [
            (name, 1200, loss, Percent(0.25)) for name, loss in zip(labels, losses, strict=True)
        ]
        line = Line(word, [0.1, 0.5, 0.7, 0.9], [0.2, 0.45, math.nan, 0.8], [90, 10, 0, 40])
        yield Lead(f"The {word} loses.")
        yield Note(word, warning=True)
        yield Figures([Figure(word, "1 bit", word)])
        yield Stack(word, {word: 1.0, "KL": 0.75, "rounding": -0.5}, "bits", word)
        yield Lines(word, [line], word, word, diagonal="perfect")
        yield Histogram(word, np.arange(5.0), np.array([9000, 300, 0, 1]), word)
        yield Bars(word, labels, {word: losses, "other": losses[::-1]}, "nats")
        yield Table(word, [word, "rows", "loss", "share"], rows, bars="loss")
        yield Note("only on the page", page_only=True)


@pytest.fixture
def without_extras(monkeypatch):
    page._templates.cache_clear()
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)


def test_importing_loads_no_renderer():
    code = "import sys, crossent.report; print({'rich', 'jinja2', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_text_leads_with_the_conclusion_and_leaves_out_what_is_for_the_page():
    text = str(Sample())
    assert text.startswith("The cat loses.\n\nWarning: cat\n")
    assert "cat 0  1,200       ∞    25%" in text
    assert "only on the page" not in text
    assert "only on the page" in Sample().to_html()


def test_text_counts_the_rows_that_it_leaves_out():
    text = str(Sample(classes=1000))
    assert text.count("and 990 more") == 2
    assert len(text.splitlines()) < 50


def test_text_shows_markup_and_escapes_as_they_were_typed():
    text = str(Sample("[red]:cat:\x1b[2J\u202e"))
    assert r"The [red]:cat:\x1b[2J\u202e loses." in text
    assert not {"\x1b", "\u202e"} & set(text)


@pytest.mark.parametrize(
    ("parts", "spans"),
    [
        ([1, 3], [(0, 0.25), (0.25, 1)]),
        ([1, 1, -0.5], [(0, 0.5), (0.5, 1), (0.75, 1)]),
        ([1, math.inf], [(0, 0), (0, 0)]),
        ([0, 0], [(0, 0), (0, 0)]),
    ],
)
def test_a_stack_places_its_parts_end_to_end(parts, spans):
    assert Stack("", dict(enumerate(parts)), "bits").spans() == spans


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("classes", [2, 1000])
def test_the_page_fits_the_screen_and_keeps_markup_as_text(open_page, tmp_path, width, classes):  # noqa: F811
    Sample(MARKUP, classes).write_html(tmp_path / "page.html")
    shown = open_page(tmp_path / "page.html", width)
    assert shown.inner_text(".lead") == f"The {MARKUP} loses."
    assert shown.locator("img").count() == 0
    assert shown.locator("tbody tr").count() == classes
    assert (shown.locator("circle").count(), shown.locator("rect").count()) == (3, 3)
    assert fits_the_screen(shown)
    assert shown.evaluate("document.body.scrollHeight") < 3200


def test_the_figure_has_a_panel_for_each_chart_and_reads_no_mathtext():
    figure = Sample(r"$\nope{$", classes=1000).plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert [axes.get_title("left") for axes in figure.axes] == [r"$\nope{$"] * 5


def test_a_notebook_gets_a_fragment():
    html = Sample(MARKUP)._repr_html_()
    assert "<svg" in html
    assert "<body" not in html
    assert "<img" not in html


@pytest.mark.usefixtures("without_extras")
def test_without_the_extras_a_notebook_gets_text_and_a_page_says_what_to_install():
    assert Sample("<b>")._repr_html_().startswith("<pre>The &lt;b&gt; loses.")
    for draw in (Sample().to_html, Sample().plot):
        with pytest.raises(MissingExtraError, match=r"\[report\]"):
            draw()
