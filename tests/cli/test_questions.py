import csv
import io
import re
from pathlib import Path

from browser import DESKTOP, PHONE, fits_the_screen, open_page  # noqa: F401
from command import as_json, printed, refusal

THINGS = Path(__file__).parents[2] / "examples" / "things.csv"
ROWS = list(csv.DictReader(THINGS.read_text().splitlines()))


def answer(row, question):
    if match := re.fullmatch(r"legs: (is it|at least) (\d)\?", question):
        says = row["legs"] == match[2] if match[1] == "is it" else row["legs"] >= match[2]
        return "yes" if says else "no"
    return row[question.removesuffix("?")]


def test_json_and_dot_have_the_whole_tree(tmp_path):
    result = as_json("questions", THINGS)
    assert (result["items"], result["optimal"], result["lower_bound"]) == (20, True, 4.5)
    assert result["tree"][result["tree"][0]["yes"]]["question"] == "warm-blooded?"
    printed("questions", THINGS, "-o", tmp_path / "tree.dot")
    assert (tmp_path / "tree.dot").read_text().count("->") == len(result["tree"]) - 1 == 38


def test_items_that_share_a_leaf_are_listed():
    text = printed("questions", THINGS, "--ignore", "legs", "--ignore", "Prickly")
    assert "no question separates items names 2 chair and spoon" in text


def test_playing_in_the_terminal_finds_every_thing(monkeypatch):
    for row in ROWS:

        def player(prompt, row=row):
            return answer(row, prompt.partition("] ")[2].strip()) if "]" in prompt else ""

        monkeypatch.setattr("builtins.input", player)
        assert f"It is {row['name']}." in printed("questions", THINGS, "--play")


def test_playing_shows_the_bits_left_and_undoes_answers(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("u\nN\nu\nyes\nwhat\ny\ny\ny\nu\nn\n"))
    text = printed("questions", THINGS, "--play")
    assert re.findall(r"and ([\d.]+) bits? left", text)[:5] == [
        *("4.3219", "4.3219", "3.7004", "4.3219", "2.8074")
    ]
    assert "There is nothing to undo." in text
    assert re.findall(r"It is (\w+). That took 4 questions", text) == ["whale", "otter"]


def test_errors_name_the_commands_options():
    assert "--time-limit must be at least 0" in refusal("questions", THINGS, "--time-limit=-1")


def test_playing_needs_the_keyboard_and_the_screen():
    assert "standard input" in refusal("questions", "-", "--play")
    assert "-o OUT" in refusal("questions", THINGS, "--play", "--json")


def test_playing_on_the_page_finds_every_thing(open_page, tmp_path):  # noqa: F811
    printed("questions", THINGS, "--html", tmp_path / "page.html")
    page = open_page(tmp_path / "page.html", DESKTOP)
    assert page.locator(".tree .leaf:visible").count() == 20
    for row in ROWS:
        while (question := page.inner_text(".question")).endswith("?"):
            page.dispatch_event(f"[name={answer(row, question)}]", "click")
        assert question == f"It is {row['name']}."
        page.dispatch_event("[name=restart]", "click")


def test_the_page_undoes_answers_and_keeps_markup_as_text(open_page, tmp_path):  # noqa: F811
    markup = "</script><img src=x onerror=alert(1)>"
    (tmp_path / "items.csv").write_text(f"name,{markup}\n{markup},yes\nplain,no\n")
    printed("questions", tmp_path / "items.csv", "--html", tmp_path / "page.html")
    page = open_page(tmp_path / "page.html", PHONE)
    page.click("[name=no]")
    assert page.inner_text(".question") == "It is plain."
    assert page.is_disabled("[name=yes]")
    page.click("[name=undo]")
    assert page.inner_text(".question + p") == "2 candidates and 1 bit left"
    page.click("[name=yes]")
    assert page.inner_text(".question") == f"It is {markup}."
    assert page.locator("img").count() == 0
    assert fits_the_screen(page)


def test_a_column_may_have_several_jobs(tmp_path):
    (tmp_path / "t.csv").write_text("n,legs\n1,2\n3,4\n")
    text = printed("questions", tmp_path / "t.csv", "--name=n", "--weight=n", "--believed=n")
    assert "Names are from 'n'. Weights are from 'n'. Believed weights are from 'n'. Q" in text
    assert "No column" not in text


def test_a_question_that_is_never_asked_gains_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("name,legs,w\nhen,2,1\ncat,4,1\nant,6,0\nmite,8,0\n")
    for args in (["questions", tmp_path / "t.csv", "--weight=w"], ["code", "1,0,0", "1/2,1/4,1/4"]):
        tree = printed(*args).partition("Questions, with" if args[0] == "questions" else "As q")[2]
        assert tree.count("gains 1 bit") == (args[0] == "questions")
        assert "gains 0 bits" in tree
