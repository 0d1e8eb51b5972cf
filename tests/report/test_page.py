"""What a page does in a browser: sorting, stacking, printing, direction, focus and links."""

import math
from itertools import pairwise

import pytest
from browser import DESKTOP, PHONE, fits_the_screen, open_page  # noqa: F401

from crossent.report import (
    AnnotatedText,
    Bars,
    Datum,
    DotPlot,
    Game,
    HeatMap,
    Histogram,
    Layer,
    Lead,
    Line,
    Lines,
    Link,
    Node,
    Stack,
    Subject,
    Table,
    Tree,
    Trend,
    page,
)
from crossent.units import Percent

NODES = [Node("Is it שלום?", "1 : 3, gains 1 bit", 1, 2), Node("שלום", "25%"), Node("b", "75%")]
# The left edge of each character of the first element that a selector finds.
LEFT_EDGES = """element => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), edges = {};
  for (let node; node = walker.nextNode();) for (let i = 0; i < node.length; i++) {
    const range = new Range(); range.setStart(node, i); range.setEnd(node, i + 1);
    edges[node.data[i]] ??= range.getBoundingClientRect().left;
  }
  return edges;
}"""


@pytest.fixture
def show(open_page, tmp_path):  # noqa: F811
    def show_blocks(*blocks, width=DESKTOP):
        (tmp_path / "page.html").write_text(page.document("Test", blocks), "utf-8")
        return open_page(tmp_path / "page.html", width)

    return show_blocks


def first_column(shown):
    return shown.locator("td:first-child").all_text_contents()


def test_the_subject_is_on_the_page_and_in_its_title(show):
    shown = show(Lead("x"), Subject({"File": "</title>a.csv", "Model": "<b>"}))
    assert shown.title() == "</title>a.csv · <b> · Test · crossent"
    assert shown.locator(".subject span").all_inner_texts() == ["File: </title>a.csv", "Model: <b>"]


def test_numbers_sort_by_value_on_a_click_or_a_key_with_blanks_last(show):
    values = [1200, None, math.inf, 0.500002, -3.0, 0.500001, math.nan, 2e-9, Percent(0.9)]
    shown = show(Table("t", ["name", "value"], list(zip("abcdefghi", values, strict=True))))
    shown.click("th:has-text('value')")
    assert "".join(first_column(shown))[:7] == "ehfdiac"
    shown.press("th button:text('value')", "Enter")
    assert "".join(first_column(shown))[:7] == "caidfhe"
    assert shown.get_attribute("th.number", "aria-sort") == "descending"
    shown.keyboard.press("Space")
    assert "".join(first_column(shown)) == "abcdefghi"


def test_text_that_starts_with_a_number_sorts_by_it(show):
    ordered = ["-10", "-2", "0.25 to 0.5", "0.5 to 1", "512", "1,024 to 2,047", "a9", "a10", "B"]
    shown = show(Table("t", ["bin"], [[text] for text in sorted(ordered)]))
    shown.click("th")
    assert first_column(shown) == ordered


@pytest.mark.parametrize("count", [12, 15, 16, 200])
def test_no_row_is_hidden_unsaid_and_all_are_printed(show, count):
    rows = [("several words that wrap " * 4, index) for index in range(count)]
    shown = show(Table("t", ["name", "n"], rows, total=5000), width=PHONE)
    hides = "element => element.scrollHeight > element.clientHeight + 1"
    said = f"Scroll for all {count} rows" in shown.inner_text("body")
    assert shown.eval_on_selector(".rows", hides) == said == (count > 15)
    assert f"the first {count} of 5,000 rows" in shown.inner_text("body")
    shown.emulate_media(media="print")
    assert not shown.eval_on_selector(".rows", hides)


def test_a_folded_branch_of_a_tree_is_printed(show):
    nodes = [node for n in range(20) for node in (Node("q", "", 2 * n + 1, 2 * n + 2), NODES[2])]
    shown = show(Tree("t", [*nodes, Node("deepest", "")]))
    folded = shown.locator(".tree").bounding_box()["height"]
    shown.emulate_media(media="print")
    assert shown.locator(".tree").bounding_box()["height"] > 1.5 * folded


def test_a_trend_names_a_few_short_labels_even_on_a_phone(show):
    shown = show(Trend("t", "abc", {"m": [Datum(1.0)] * 3}, "x", "y"), width=PHONE)
    assert shown.locator("text[dy='18']:visible").all_text_contents() == list("abc")


def test_a_wide_table_keeps_every_cell_on_a_phone_and_breaks_no_word(show):
    row = ["internationalisation", *[1234.5678] * 7, "counterrevolutionaries"]
    shown = show(Table("t", list("abcdefghi"), [row], bars="b"), width=PHONE)
    boxes = [cell.bounding_box() for cell in shown.locator("td:not(.gauge)").all()]
    assert all(box["x"] + box["width"] <= PHONE and box["height"] < 25 for box in boxes)
    shown.set_viewport_size({"width": DESKTOP, "height": 800})
    shown.wait_for_selector("table:not(.stacked)")


def test_right_to_left_labels_reorder_nothing_beside_them(show):
    shown = show(Lead("Of אב, גד (5 rows) wins"), Tree("t", NODES), Game("g", NODES))
    for selector, order in (("summary", "םש?1:3"), (".lead", "באדג(5r"), (".question", "Iםש?")):
        edges = shown.eval_on_selector(selector, LEFT_EDGES)
        assert all(edges[left] < edges[right] for left, right in pairwise(order))
    assert shown.inner_text(".question") == NODES[0].text


def test_the_game_keeps_the_focus_at_its_end_and_on_a_restart(show):
    shown = show(Game("g", NODES))
    shown.press("[name=no]", "Enter")
    assert shown.evaluate("document.activeElement.name") == "restart"
    shown.keyboard.press("Enter")
    assert shown.evaluate("document.activeElement.name") == "yes"


def test_an_infinite_value_gets_no_bar(show):
    shown = show(
        Stack("s", {"entropy": 1.0, "KL": math.inf}, "bits"),
        Bars("b", "ab", {"loss": [math.inf, 2.0]}, "bits"),
        Table("t", ["name", "loss"], [("a", math.inf), ("b", 2.0)], bars="loss"),
    )
    assert shown.locator(".stack").count() == 0
    assert (shown.locator(".bar").count(), shown.locator(".infinite").count()) == (2, 3)


def test_the_last_bar_of_a_histogram_says_or_more(show):
    assert show(Histogram("h", [0, 1.5, 3], [9, 1], "x")).text_content(".last") == "1.5 or more"


def test_rare_events_are_spread_by_their_log_odds(show):
    x = [1 / 10001, 1 / 1001, 1 / 101]
    line = Line("m", x, [0, 0.002, 0.01], intervals=[(0, 0.001), (0.001, 0.004), (0.008, 0.02)])
    shown = show(Lines("r", [line], "x", "y", "calibrated", log_odds=True))
    a, b, c = (float(dot.get_attribute("cx")[:-1]) for dot in shown.locator("circle").all())
    assert b - a == pytest.approx(c - b, abs=0.02)
    assert b - a > 20
    assert (shown.locator(".band").count(), shown.locator(".hollow").count()) == (1, 1)


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_trends_and_dot_plots_draw_intervals_to_scale(show, width):
    estimates = [Datum(1, (0, 4)), Datum(math.inf), Datum(2), Datum(math.nan)]
    labels = ["<img src=x>", "2024-02", "2024-03", "2024-04"]
    trend = Trend("t", labels, {"m": estimates}, "month", "nats")
    shown = show(trend, DotPlot("d", labels, estimates, "nats", reference=0), width=width)
    assert shown.locator(".trend circle title").all_text_contents() == [
        "<img src=x>: 1 (0 to 4)",
        "2024-03: 2",
    ]
    assert (shown.locator("polyline").count(), shown.locator(".beyond").count()) == (2, 2)
    assert [dot.get_attribute("cx") for dot in shown.locator(".dot circle").all()] == [
        "25.0%",
        "50.0%",
    ]
    assert shown.get_attribute(".interval", "x2") == "100.0%"
    assert shown.locator("img").count() == 0
    assert fits_the_screen(shown)


def heat_map():
    pieces = ["a", "😀", "", "", " b", *(f" w{index}" for index in range(20_000))]
    layer = Layer("Surprise", [1.0, 2.0, 3.0, 1.0, math.nan, *[0.5] * 20_000], 12.0, "nats")
    text = AnnotatedText(pieces, [(0, "one"), (5, "two")], [layer], {}, documents=[3, 7])
    return HeatMap("h", lambda: text)


def test_a_split_character_is_shaded_by_its_sum_and_keys_reach_the_tokens(show):
    shown = show(heat_map())
    shown.focus(".layers button")
    shown.keyboard.press("Tab")
    assert shown.inner_text(".chosen") == "a"
    shown.keyboard.press("ArrowRight")
    assert "--heat: 0.5" in shown.get_attribute(".chosen", "style")
    assert "2 + 3 + 1 = 6 nats" in shown.inner_text(".detail")
    shown.keyboard.press("ArrowRight")
    assert shown.inner_text(".detail") == '" b"\nnot scored'
    for key in ("End", "ArrowLeft"):
        shown.keyboard.press(key)
    shown.wait_for_timeout(200)
    assert shown.text_content(".chosen") == " w19998"


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_a_passage_links_to_its_place_if_the_heat_map_holds_it(show, width):
    start = sum(len(f" w{index}") for index in range(15_000))
    links = [Link("far", 7, start, start + 14), Link("near", 3, 2, 4)]
    absent = [Link("no such document", 4, 0, 1), Link("past the end", 3, 4, 9)]
    shown = show(heat_map(), Table("t", ["text"], [[each] for each in links + absent]), width=width)
    assert shown.locator("a[href]").all_inner_texts() == ["far", "near"]
    for name, pieces in (("far", [" w15000", " w15001"]), ("near", [" b"])):
        shown.click(f"a:text('{name}')")
        shown.wait_for_timeout(300)
        assert shown.locator(".linked").all_text_contents() == pieces
        assert shown.text_content(".chosen") == pieces[0]
        assert 0 < shown.locator(".chosen").bounding_box()["y"] < 800
