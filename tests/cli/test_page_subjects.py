"""The pages of explain, code and questions name their input."""

import re

import pytest
from command import printed


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["explain", "p.csv", "a=0.9,b=0.1"], ["p.csv", "a=0.9,b=0.1"]),
        (["code", "p.csv", "--column", "name"], ["p.csv", "name"]),
        (["questions", "p.csv"], ["p.csv"]),
    ],
)
def test_the_page_names_its_input(tmp_path, monkeypatch, arguments, names):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text("name,p\na,0.25\nb,0.75\n")
    printed(*arguments, "--html", "page.html")
    subject = re.search('<p class="subject">.*', (tmp_path / "page.html").read_text("utf-8"))[0]
    assert re.findall("<b>(.*?)</b>", subject) == names
