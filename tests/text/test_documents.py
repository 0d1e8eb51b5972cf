"""The file with a line for every record, and data frames as input."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

pytest.importorskip("transformers")

from tiny_models import model, prose, tokenizer

from crossent import CrossentError, text
from crossent.text import scorer

TEXTS = ["", prose(300), None, "a", prose(40), ""]
COLUMNS = {"key": [*"abcdef"], "text": TEXTS}


def score(texts, **options):
    return text.score(model(), texts, tokenizer=tokenizer(), field="text", **options)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_data_frame_gives_the_figures_of_its_column(frame):
    assert score(frame(COLUMNS)).total == score(TEXTS).total


def test_every_record_has_a_line_though_it_spans_pools_or_is_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "POOL_TOKENS", 200)
    records = iter(pd.DataFrame(COLUMNS, dtype=object).to_dict("records"))
    result = score(records, id="key", documents=tmp_path / "a.parquet", against=model(seed=1))
    rows = pd.read_parquet(tmp_path / "a.parquet")
    assert (rows.document.tolist(), rows.id.tolist()) == ([1, 2, 3, 4, 5, 6], COLUMNS["key"])
    assert rows.perplexity.isna().tolist() == [not each for each in TEXTS]
    full = rows[rows.tokens > 0]
    for column in "tokens", "bytes", "total_nats", "bits_per_byte", "difference_nats":
        expected = [getattr(each, column.removesuffix("_nats")) for each in result.documents]
        assert full[column].tolist() == pytest.approx(expected)
    assert (full.kl_nats * full.tokens).sum() / result.tokens == pytest.approx(result.against.kl)


def test_a_run_that_fails_leaves_no_file(tmp_path):
    with pytest.raises(CrossentError):
        score(iter(["a", 7]), documents=tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
