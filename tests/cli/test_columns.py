"""`crossent columns`."""

from pathlib import Path

import pytest
from command import as_json, printed, refusal


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("wet,sky,note\n" + "0,blue,\n1,<b>grey,\n" * 50)
    Path("b.csv").write_text("wet,sky\n" + "0,\n1,<b>grey\n" * 50)


def test_the_json_has_the_same_keys_for_each_question():
    for arguments in ([], ["b.csv"], ["--target", "wet"]):
        result = as_json("columns", "a.csv", *arguments, "--bits")
        sky = next(each for each in result["columns"] if each["name"] == "sky")
        assert (result["unit"], result["rows"]) == ("bits", 100)
        assert (sky["missing"], sky["entropy"]) == (0, 1)
        assert sky["gain"] == (pytest.approx(1) if "wet" in arguments else None)
        assert sky["js"] == (pytest.approx(0.5, abs=0.01) if "b.csv" in arguments else None)


def test_the_report_leads_with_its_conclusion_and_the_page_keeps_text_as_text():
    report = printed("columns", "a.csv", "b.csv", "--html", "drift.html")
    assert report.startswith("1 of 2 columns has drifted: 'sky', by a JS of 0.34")
    assert "only A has 'note'" in report
    assert "(missing) 0% 50%" in report
    page = Path("drift.html").read_text("utf-8")
    assert "&lt;b&gt;grey" in page
    assert "<b>grey" not in page


def test_errors_name_options():
    assert "Drop --target or" in refusal("columns", "a.csv", "b.csv", "--target", "wet")
