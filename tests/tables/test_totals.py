import pandas as pd
import pytest

from crossent import TableError, score

GAMES = {"game": ["a", "b", "Average"], "won": [1, 0, 0.5], "prob": [0.9, 0.2, 0.55]}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_summary_row_is_not_scored(tmp_path, suffix):
    path, frame = tmp_path / f"games.{suffix}", pd.DataFrame(GAMES)
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    with pytest.raises(TableError, match=r"row 3 of .* starts with 'Average'"):
        score(path, label="won", prob="prob")


@pytest.mark.parametrize(
    "text",
    [
        "label,p_poor,p_average\npoor,0.5,0.5\naverage,0.5,0.5\n",
        "statistic,label,prob\nmean,1,0.5\nmean,0,0.5\n",
    ],
)
def test_such_a_word_may_be_a_label(tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    assert score(tmp_path / "rows.csv", base=2).cross_entropy == 1
