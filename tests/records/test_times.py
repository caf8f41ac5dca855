from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confide.data import times
from confide.data.tables.frames import read_frame
from confide.data.tables.problems import Problems
from confide.data.tables.table import WantedColumns
from confide.errors import ConfideError


def moments(cells):
    table = read_frame(
        pl.DataFrame({"time": cells}, {"time": pl.String}), "log", WantedColumns(frozenset(["time"]))
    )
    return times.moments_of(table.columns[0], "Europe/Athens", Problems())


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.datetimes(datetime(1900, 1, 1)), st.sampled_from("T ")), min_size=1, max_size=4))
def test_the_usual_spelling_reads_like_any_other(stamps):
    cells = [moment.isoformat(mark, "seconds") for moment, mark in stamps]
    assert moments(cells).equals(moments([cell.replace("-", "/") for cell in cells]))
    assert moments(cells)["local"].to_list() == [moment.replace(microsecond=0) for moment, _ in stamps]


@pytest.mark.parametrize("cell", ["2023-02-30 10:00:00", "2023-02-01 25:00:00"])
def test_an_impossible_time_in_the_usual_spelling_is_refused(cell):
    with pytest.raises(ConfideError, match="is not a"):
        moments([cell])


def test_a_date_far_down_a_long_log_settles_the_order_of_day_and_month(monkeypatch):
    monkeypatch.setattr(times, "_ROWS_AT_ONCE", 1)
    read = moments(["03/04/2024 10:00", "2024-04-05 11:00:00", "13/04/2024 12:00"])["local"]
    assert read.to_list() == [datetime(2024, 4, 3, 10), datetime(2024, 4, 5, 11), datetime(2024, 4, 13, 12)]
