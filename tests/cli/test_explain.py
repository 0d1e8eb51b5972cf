import math
from pathlib import Path

import numpy as np
import pytest
from browser import PHONE, fits_the_screen, open_page  # noqa: F401
from command import as_json, printed, refusal
from pytest import approx  # noqa: PT013


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("args", "bits"),
    [
        (["0.5,0.5"], 1),
        (["1,0"], 0),
        (["blue=1/2, red=25%, green=0.125, orange=1/8"], 1.75),
        (["0,5;0,25;25 %"], 1.5),
        (["[0.25, 0.25, 0.25, 0.25]"], 2),
        (["8,1", "--counts"], 0.5032583),
        (["8_000,\u0661\u0660\u0660\u0660", "--counts"], 0.5032583),
        (["8e-3%,1e-5", "--counts"], 0.5032583),
        (["--logits", "-1.5,-1.5,-inf"], 1),
    ],
)
def test_entropy_of_a_typed_distribution(args, bits):
    assert as_json("explain", *args, "--bits")["entropy"] == approx(bits)
    assert as_json("explain", *args)["entropy"] == approx(bits * math.log(2))


def test_a_fair_coin_under_a_loaded_model_and_swapped():
    result = as_json("explain", "heads=0.5,tails=0.5", "tails=0.1,heads=0.9", "--bits")
    assert result["unit"] == "bits"
    assert result["kl"] == approx(0.7369655941662061)
    assert result["cross_entropy"] == approx(1.736965594166206)
    assert result["swapped"]["kl"] == approx(0.5310044064107188)
    assert result["costliest"] == "tails"
    assert [o["model_surprise"] for o in result["outcomes"]] == approx(-np.log2([0.9, 0.1]))
    for total in ("entropy", "kl", "cross_entropy"):
        assert sum(outcome[total] for outcome in result["outcomes"]) == approx(result[total])


def test_an_outcome_that_the_model_rules_out_is_named():
    assert as_json("explain", "a=0.5,b=0.5", "a=1")["cross_entropy"] == "Infinity"
    assert "infinite: Q rules out 'b'" in printed("explain", "a=0.5,b=0.5", "a=1")


def test_logits_far_apart_keep_a_finite_surprise():
    outcomes = as_json("explain", "--logits", "0,-2000")["outcomes"]
    assert outcomes[1]["surprise"] == approx(2000)


@pytest.mark.parametrize(
    "text",
    [
        "colour,p\nblue,0.5\nred,0.25\ngreen,0.25\n",
        "A bag\n\ncolour;p\nblue;0,5\nred;25%\ngreen;1/4\n",
        "p,colour,note,\n0.5,blue,,\n0.25,red,dark,\n0.25,green,,\n1,Total,,\n",
        "face,p\n1,0.5\n2,0.25\n3,0.25\n",
        ",0\nblue,0.5\nred,0.25\ngreen,0.25\n",
        "0.5\n0.25\n0.25\n",
        "0.5,0.25,0.25\n",
        "blue,red,green\n0.5,0.25,0.25\n",
        "−1,0,1\n0.5,0.25,0.25\n",
        '{"blue": 0.5, "red": 0.25, "green": 0.25}\n',
    ],
)
def test_a_distribution_in_a_file(text):
    Path("bag.txt").write_text(text)
    assert as_json("explain", "bag.txt", "--bits")["entropy"] == approx(1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,nan,0.5\n", "has NaN for outcome 1"),
        ("k,n\na,10²\nb,5\nc,6\n", "'10²' in 'n' is not a number"),
        ("k,n\na,①\nb,5\nc,6\n", "'①' in 'n' is not a number"),
        ("k;n\na;2,000\nb;1/2\n", "a decimal comma or a thousands comma"),
        ("k;n\na;1.200\nb;2,5\n", "a decimal point or a thousands point"),
        ("k;n\na;2\nb;1/2,000\n", "'1/2,000' in 'n' is not a number"),
    ],
)
def test_a_cell_that_only_resembles_a_count_is_named(text, message):
    Path("bag.csv").write_text(text)
    assert message in refusal("explain", "bag.csv", "--counts")


def test_a_first_line_that_may_be_an_outcome_is_not_dropped():
    Path("bag.csv").write_text("blue,4\nred,2\ngreen,2\n")
    assert "header or an outcome" in refusal("explain", "bag.csv", "--counts")


def test_a_column_that_goes_half_empty_has_changed():
    Path("p.csv").write_text("id,coin\n1,H\n2,T\n3,H\n4,T\n")
    Path("q.csv").write_text("id,coin\n1,H\n2,T\n3,\n4,\n")
    assert as_json("explain", "p.csv", "q.csv", "--column", "coin", "--bits")["kl"] == 1
    assert "Q rules out '(empty)'" in printed("explain", "q.csv", "p.csv", "--column", "coin")


def test_columns_of_raw_data_are_counted_and_matched_by_name():
    Path("p.csv").write_text("id,coin\n1,H\n2,T\n")
    Path("q.csv").write_text("Coin\nT\n" + "H\n" * 9)
    for model in ("q.csv", "T=0.1,H=0.9"):
        result = as_json("explain", "p.csv", model, "--column", "coin", "--bits")
        assert result["cross_entropy"] == approx(1.736965594166206)
    assert "name its outcomes" in refusal("explain", "p.csv", "0.9,0.1", "--column", "coin")
    assert "add --column: it has Coin" in refusal("explain", "q.csv")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["3,4"], "sums to 7, not 1. If these are counts, pass --counts"),
        (["-1.2,-0.36"], "pass --logits"),
        (["0.5,half"], "'half' is neither a number nor a file"),
        (["-1,2", "--counts"], "A count is at least 0."),
        (["0.5,nan,0.5"], "has NaN for outcome 1"),
        (["10²,1", "--counts"], "'10²' is neither"),
        (["0.5,0.5", "1"], "name them (a=0.9,b=0.1) to match"),
        (["1/0"], "'1/0' is neither"),
        (["a=0.5,0.5"], "only some outcomes"),
        (["a=0.5,a=0.5"], "'a' more than once"),
        (["a=1", "b=1"], "no label in common"),
        (["a=1", "b=1"], "by position, leave out the labels"),
        (["0.5,0.5", "1"], "2 outcomes but q has 1"),
        (["missing.csv"], "there is no file missing.csv"),
        (["1", "--column", "x"], "--column counts the values in a file"),
        (["1", "--counts", "--logits"], "either --counts or --logits"),
        (["1", "--jsn"], "no option --jsn"),
    ],
)
def test_bad_input_is_named(args, message):
    assert message in refusal("explain", *args)


def test_many_outcomes_show_the_costliest_and_count_the_rest():
    text = printed("explain", "--counts", ",".join(map(str, range(2000))))
    assert "Outcome 1999 costs most" in text
    assert "and 1,988 more" in text


def test_the_page_stacks_entropy_and_kl_to_scale(open_page):  # noqa: F811
    printed("explain", "<b>=0.5,t=0.5", "<b>=0.9,t=0.1", "--bits", "--html", "page.html")
    page = open_page(Path("page.html"), PHONE)
    entropy, kl = (part.bounding_box()["width"] for part in page.locator(".stack i").all())
    assert kl / entropy == approx(0.737, abs=0.01)
    assert page.locator("td").first.inner_text() == "<b>"
    assert fits_the_screen(page)


def test_a_json_list_is_a_distribution():
    Path("p.json").write_text("[0.25, 0.75]")
    assert [outcome["p"] for outcome in as_json("explain", "p.json")["outcomes"]] == [0.25, 0.75]


def test_full_width_and_decomposed_spellings_are_the_same_values():
    values = ["12", "\uff11\uff12", "\uff11\uff12.\uff10", "1²", "café", "cafe\u0301"]
    Path("p.csv").write_text("\n".join(["v", *values]))
    for model in ([], ["\uff11\uff12=1/2,1²=1/6,cafe\u0301=1/3"]):
        result = as_json("explain", "p.csv", *model, "--column", "v")
        shares = {outcome["outcome"]: outcome["p"] for outcome in result["outcomes"]}
        assert shares == approx({"12": 1 / 2, "1²": 1 / 6, "café": 1 / 3})
        assert result["kl"] == approx(0, abs=1e-12)
