"""The heat map, in a browser."""

import pyarrow.parquet
import pytest
from browser import PHONE, fits_the_screen, open_page  # noqa: F401

pytest.importorskip("transformers")

from tiny_models import model, prose, tokenizer

from crossent import text
from crossent.text import summary

HOSTILE = "the </script><img src=x onerror=alert(1)> cat"


def score(texts, **options):
    return text.score(model(), texts, tokenizer=tokenizer(), **options)


@pytest.mark.parametrize("width", [1200, PHONE])
def test_a_token_shows_its_figures_and_text_stays_text(open_page, tmp_path, width):  # noqa: F811
    texts = [HOSTILE, ("the cat", " sat")]
    result = score(texts, against=model(seed=1), tokens=tmp_path / "tokens.parquet")
    result.write_html(tmp_path / "page.html")
    first = pyarrow.parquet.read_table(tmp_path / "tokens.parquet").to_pylist()[0]
    page = open_page(tmp_path / "page.html", width)
    page.locator(".part span").first.click()
    assert f"Surprise: {first['surprise_nats']:.4g} nats" in page.inner_text(".detail")
    assert f"KL: {first['kl_nats']:.4g} nats" in page.inner_text(".detail")
    assert page.locator(".part").all_text_contents() == [HOSTILE, "the cat sat"]
    assert "".join(page.locator(".unscored").all_text_contents()) == "the cat"
    assert fits_the_screen(page)
    before = page.locator(".part span").first.get_attribute("style")
    page.click("button:text('Entropy')")
    assert page.locator(".part span").first.get_attribute("style") != before


def test_a_long_text_is_coloured_only_near_the_view(open_page, tmp_path):  # noqa: F811
    result = score(prose(12_000))
    result.write_html(tmp_path / "page.html")
    page = open_page(tmp_path / "page.html")
    page.locator(".part").last.scroll_into_view_if_needed()
    page.wait_for_selector(".part:last-child span", state="attached")
    assert "".join(page.locator(".part").all_text_contents()) == prose(12_000)
    assert page.locator(".part span").count() < result.tokens / 5


def test_the_page_says_when_it_holds_only_the_start(monkeypatch):
    monkeypatch.setattr(summary, "MAX_EXCERPT_TOKENS", 10)
    result = score(prose(50))
    assert f"the first 10 of {result.tokens} tokens" in result.to_html()


def test_a_passage_leads_to_its_tokens_and_a_split_character_has_their_sum(open_page, tmp_path):  # noqa: F811
    result = score(["the cat", "犬"])
    result.write_html(tmp_path / "page.html")
    page, dog = open_page(tmp_path / "page.html"), result.documents[1]
    page.click("table a:has-text('犬')")
    assert dog.tokens == 3
    assert f"= {dog.total:.4g} nats" in page.inner_text(".detail")
