import numpy as np
import pandas as pd
import pytest
from browser import PHONE, fits_the_screen, open_page  # noqa: F401
from command import printed
from scoring.cases import simulate

from crossent import score

MARKUP = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "[bold]$x^$ & {{7*7}}"]
TITLES = ["The split of the loss", "Reliability", "The spread of surprise", "Loss by class"]


def predictions(classes):
    case = simulate(300, classes)
    names = [*MARKUP, *(f"class {index}" for index in range(classes))][:classes]
    frame = pd.DataFrame(case.p, columns=names)
    return frame.assign(label=np.array(names)[case.y], site=np.resize(MARKUP, 300))


@pytest.mark.parametrize("classes", [2, 1000])
def test_the_page_shows_markup_as_text_and_fits_a_phone(open_page, tmp_path, classes):  # noqa: F811
    table, path = tmp_path / "table.parquet", tmp_path / "score.html"
    predictions(classes).to_parquet(table)
    report = printed("score", table, "--by", "site", "--against", table, "--html", path)
    for page in (open_page(path), open_page(path, PHONE)):
        text = page.inner_text("body")
        assert all(title in text for title in [*TITLES, "Skill by site", "The worst 10 rows"])
        assert all(label in text for label in MARKUP)
        assert report.partition(": ")[0] in text
        assert page.locator("img").count() == 0
        assert fits_the_screen(page)
        assert page.evaluate("document.body.scrollHeight") < 5500


def test_the_plot_has_the_pages_charts(tmp_path):
    figure = score(predictions(3)).plot()
    assert [axes.get_title("left") for axes in figure.axes] == TITLES
    figure.savefig(tmp_path / "score.png")
