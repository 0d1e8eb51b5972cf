import csv
import io
import random

import pytest
from command import refusal
from sample_tables import saved

from crossent import TableError
from crossent.tables import open_table


def reviews(separator, notes, rows=200, position=2):
    """A table saved with no quoting, whose notes are given by row number."""
    lines = [["label", "prob"], *([str(row % 2), "0.25"] for row in range(rows))]
    for row, cells in enumerate(lines):
        cells.insert(position, notes.get(row, "fine") if row else "note")
    return "".join(separator.join(cells) + "\n" for cells in lines)


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("closing", ['a 12" pan', 'a 12"', '"', '"Worst ever', "never"])
@pytest.mark.parametrize(("row", "gap"), [(1, 1), (41, 80), (199, 1)])
def test_a_stray_quote_names_its_row(tmp_path, separator, position, closing, row, gap):
    text = reviews(separator, {row: '"Best ever', row + gap: closing}, position=position)
    with pytest.raises(TableError, match=rf"row {row} of .* quote"):
        open_table(saved(tmp_path, text)).texts("label")


@pytest.mark.parametrize(
    "command",
    [["score"], ["questions"], ["explain", "--column", "label"], ["code", "--column", "label"]],
)
def test_every_command_refuses_it_beyond_the_first_block(tmp_path, command):
    text = reviews("\t", {180_000: '"Best', 180_080: '12" pan'}, rows=180_100)
    assert "row 180000 of" in refusal(*command, saved(tmp_path, text))


def test_a_stray_quote_in_the_header(tmp_path):
    text = reviews(",", {5: '12" pan'}).replace("note", '"note')
    with pytest.raises(TableError, match=r"header .* opens a quote"):
        open_table(saved(tmp_path, text)).texts("label")


def test_quotes_within_a_line_lose_no_row(tmp_path):
    text = reviews("\t", {3: '"Best" ever', 9: '12" pan', 20: 'say "hi"'}) + " \n"
    assert len(open_table(saved(tmp_path, text)).texts("label")) == 200


@pytest.mark.parametrize("seed", range(20))
def test_text_that_was_quoted_properly_is_read_as_it_was_written(tmp_path, seed):
    draw = random.Random(seed)
    words = ["word", "1", ",", ", ", '"', "\n", "\r\n", "\n1,000 ", "\t"]
    texts = ["a" + "".join(draw.choices(words, k=draw.randrange(12))) for _ in range(100)]
    csv.writer(file := io.StringIO()).writerows([("label", "text"), *enumerate(texts)])
    assert open_table(saved(tmp_path, file.getvalue())).head()["text"].cells.to_pylist() == texts


@pytest.mark.parametrize("shift", ["", "x"])
def test_a_quoted_crlf_survives_the_end_of_a_block(tmp_path, shift):
    """One of the two shifts puts the end of the first block between a CR and its LF."""
    text = "a" + "\r\n" * 5000 + "b"
    rows = [*[(0, 0, "short")] * 300, (0, 0, "a" + shift), *[(0, 0, text)] * 300]
    csv.writer(file := io.StringIO()).writerows([("a", "b", "text"), *rows])
    batches = open_table(saved(tmp_path, file.getvalue())).batches(["text"])
    found = [cell for batch in batches for cell in batch["text"].cells.to_pylist()]
    assert [*map(len, found)] == [len(row[2]) for row in rows]
