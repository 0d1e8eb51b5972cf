"""Dates and amounts are ordered values, and the same ones however they are written."""

import numpy as np
import pandas as pd
import pytest

import crossent
from crossent.estimate.columns.keys import read_keys
from crossent.tables import open_table

RANDOM = np.random.default_rng(0)
TIMES = pd.Series(pd.to_datetime(RANDOM.integers(-(10**9), 2 * 10**9, 400), unit="s"))
AMOUNTS = RANDOM.lognormal(8, 4, 400).round(2)


def keys(cells):
    return read_keys(open_table({"x": cells}).head()["x"]).keys.tolist()


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %X", "%Y-%m-%dT%X.000Z", "%d.%m.%Y %X", "%b %d, %Y %I:%M:%S %p", "%Y/%m/%d"]
)
@pytest.mark.parametrize("gaps", [[], [0], [300]])
def test_written_times_equal_typed_ones(form, gaps):
    times = (TIMES if " " in form or "T" in form else TIMES.dt.floor("D")).mask(
        TIMES.index.isin(gaps)
    )
    assert keys(times.dt.strftime(form).fillna("")) == keys(times)


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/New_York"])
def test_a_time_zone_makes_no_difference(zone):
    times = TIMES[TIMES > "1970"].dt.tz_localize("UTC").dt.tz_convert(zone)
    assert keys(times.astype(str)) == keys(times) == keys(TIMES[TIMES > "1970"])


def test_a_month_is_its_first_day():
    assert keys(["2024-03", "Mar 2024", "1 March 2024", "Mar 1 2024"]) == keys(["2024-03-01"] * 4)


def test_unique_times_gain_and_drift_and_are_named_as_dates():
    table = pd.DataFrame({"when": TIMES.astype(str), "y": TIMES > "2000"})
    (found,) = crossent.columns(table, target="y").columns
    assert (found.kind, found.leak) == ("dates", True)
    found = crossent.columns(table[~table.y][["when"]], table[table.y]).columns[0]
    assert found.js == pytest.approx(np.log(2), abs=0.02)
    assert all(end[:19] in {*table.when} for end in found.moves[0].value.split(" to "))


def test_dates_that_read_in_two_ways_stay_text_with_a_warning():
    result = crossent.columns({"when": TIMES.dt.strftime("%m/%d/%Y")})
    assert result.columns[0].kind == "text"
    assert "in 'when', dates are read as text" in str(result)


@pytest.mark.parametrize(
    ("form", "marks"),
    [("{}", ",."), ("${}", ",."), ("{} €", ".,"), ("{}", "\xa0,"), ("{}", "'.")],
)
def test_amounts_with_separators_equal_plain_ones(form, marks):
    shortest = (f"{each:,}".removesuffix(".0") for each in [1200.0, *AMOUNTS])
    cells = [form.format(each.translate(str.maketrans(",.", marks))) for each in shortest]
    assert keys(cells) == keys([1200.0, *AMOUNTS])


def test_a_comma_that_could_mark_decimals_gets_a_warning():
    assert keys(["1,200", "15"]) == keys([1200, 15])
    assert keys(["1,200", "0,5"]) == keys([1.2, 0.5])
    assert "read as a thousands separator" in str(crossent.columns({"a": ["1,200", "15"]}))
    assert "thousands" not in str(crossent.columns({"a": ["1,200", "1,200.5"]}))


def test_booleans_equal_ones_and_zeros_and_keep_their_names():
    assert keys([True, False, None]) == keys(["TRUE", "False", ""]) == keys([1, 0, None])
    (found,) = crossent.columns({"x": [True, False] * 50}, {"x": [1] * 100}).columns
    assert (found.kind, {move.value for move in found.moves}) == ("booleans", {"true", "false"})


def test_what_only_resembles_a_number_or_a_date_stays_apart():
    cells = ["2024-13-45", "2024-02-30", "2024-01-01", "$", "1,2,3", "1.2.3", "9" * 400, "8" * 400]
    assert crossent.columns({"x": cells * 5}).columns[0].distinct == len(cells)
