import pandas as pd
import pytest
from command import as_json
from sample_tables import saved

from crossent import TableError, score
from crossent.tables import open_table

HEADER, ROWS = "name,mass,speed\n", "hen,2,14\ncat,4,48\ncow,700,\nemu,40,48\n"


@pytest.mark.parametrize(
    "units", [",kg,km/h", ",(stone),[knots]", "Units,kg,-", "-,°C,%", ",-,", ",lbs,furlongs"]
)
@pytest.mark.parametrize("name", ["pets.csv", "pets.xlsx"])
def test_a_row_of_units_is_not_data(tmp_path, units, name):
    path, text = tmp_path / name, f"{HEADER}{units}\n{ROWS}"
    if name.endswith("csv"):
        path.write_text(text)
    else:
        pytest.importorskip("python_calamine")
        cells = pd.DataFrame(line.split(",") for line in text.splitlines())
        cells.to_excel(path, header=False, index=False)
    result = as_json("questions", path)
    assert (result["items"], result["columns"]["mass"], result["warnings"]) == (4, "number", [])
    assert as_json("explain", path, "--column", "mass", "--bits")["entropy"] == pytest.approx(2)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}ghost,-,-\n{ROWS}",
        f"{HEADER}yeti,(unknown),\n{ROWS}",
        f"{HEADER},unknown,\n{ROWS}",
        f"{HEADER},kg,3\n{ROWS}",
        "size\nm\ns\nl\n",
        "grade\n-\n1\n-\n2\n",
    ],
)
def test_a_first_row_that_may_be_data_is_kept(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert len(open_table(tmp_path / "t.csv").head()) == text.count("\n") - 1


def test_bare_numbers_have_no_header(tmp_path):
    assert open_table(saved(tmp_path, "1\n0\n1\n")).texts("0") == ["1", "0", "1"]
    assert open_table(saved(tmp_path, "0,1\n0.2,0.8\n")).texts("1") == ["0.8"]
    assert open_table(saved(tmp_path, "0.2,NA\n0.3,0.7\n")).texts("0") == ["0.2", "0.3"]


@pytest.mark.parametrize("name", ["-", "?"])
def test_a_header_below_a_note_may_hold_a_sign(tmp_path, name):
    table = open_table(saved(tmp_path, f"Made,by,us\n\nlabel,prob,{name}\n1,0.8,a\n0,0.3,b\n"))
    assert table.columns == ("label", "prob", name)


GAMES = {"game": ["a", "b", "Average"], "won": [1, 0, 0.5], "prob": [0.9, 0.2, 0.55]}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_summary_row_is_not_scored(tmp_path, suffix):
    if suffix == "xlsx":
        pytest.importorskip("python_calamine")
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


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("header", [HEADER, '"name","mass","speed"\r\n', ",mass,speed\n"])
@pytest.mark.parametrize("irregular", ["", " \n"])
def test_files_joined_with_their_headers_read_as_the_clean_file(tmp_path, start, header, irregular):
    joined = saved(tmp_path, (start + header + ROWS + irregular) * 3, "joined.csv")
    clean = saved(tmp_path, header + ROWS * 3)
    for command in (["explain", "--column", "mass"], ["code", "--column", "mass"], ["questions"]):
        found, expected = (as_json(*command, path) for path in (joined, clean))
        assert found | {"seconds": 0} == expected | {"seconds": 0}


def test_a_header_repeated_in_another_order_is_refused(tmp_path):
    with pytest.raises(TableError, match=r"row 5 of .* header again, with the columns in another"):
        open_table(saved(tmp_path, HEADER + ROWS + "name,speed,mass\n" + ROWS)).head()


@pytest.mark.parametrize(
    ("text", "rows"),
    [("0,1\n0.5,0.5\n0,1\n", 2), ("spam\nham\nspam\nspam\n", 3), ("p\n1\np\n2\n", 2)],
)
def test_a_row_like_the_header_is_kept_where_it_is_data(tmp_path, text, rows):
    assert len(open_table(saved(tmp_path, text)).head()) == rows


def test_a_lone_column_that_holds_its_own_name_is_unclear(tmp_path):
    with pytest.raises(TableError, match=r"row 2 of .* If it is a value, rename the column"):
        open_table(saved(tmp_path, "fraud\nok\nfraud\nok\n")).head()


@pytest.mark.parametrize(
    "texts",
    [
        ["Hello, world", "Bye, all", "Total, they said"],
        ["a; b", "c; d", "e"],
        ["Fine", "Total"],
        ["1,5"],
    ],
)
def test_a_lone_column_that_is_known_keeps_every_line_whole(tmp_path, texts):
    path = saved(tmp_path, "\n".join(["\ufeffText", *texts]))
    assert open_table(path, known_column="text").texts("Text") == texts


def test_a_row_of_totals_is_named_before_its_cells_are_found_wrong(tmp_path):
    with pytest.raises(TableError, match=r"row 4 of .* starts with 'Total'"):
        score(saved(tmp_path, "team,label,prob\na,1,0.5\nb,1,0.5\nc,0,0.5\nTotal,2,1.5\n"))


def test_a_title_may_be_the_name_of_a_known_column(tmp_path):
    assert (
        len(open_table(saved(tmp_path, "Mass\n" + HEADER + ROWS), known_column="mass").columns) == 3
    )
