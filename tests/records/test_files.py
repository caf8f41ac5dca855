"""A column of paths becomes an array on disk."""

import tempfile
import tracemalloc

import numpy as np
import polars as pl
import pytest

from confide.data.arrays.files import read_files
from confide.data.arrays.reading import FeatureSource
from confide.data.tables.checking import Checker
from confide.data.tables.frames import read_frame
from confide.data.tables.table import WantedColumns
from confide.errors import ConfideError


def read(folder, cells, *, shape=(2,), people=None):
    def filled(path):
        if not path.read_text().isdigit():
            raise ConfideError(f"{path}: no number.")
        return np.full(shape, int(path.read_text()))

    table = read_frame(pl.DataFrame({"row": range(len(cells)), "scan": cells}), "the table", WantedColumns())
    reading = FeatureSource("scan", Checker(table), folder, people=pl.Series(people) if people else None)
    return read_files(reading, reading.column(("scan",)), shape, filled, largest=10)


def test_rows_follow_their_cells_and_leave_no_file_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for name in "12":
        (tmp_path / name).write_text(name)
    found = read(tmp_path, ["2", None, "1", "./2"], people=list("abca"))
    assert np.array_equal(found[:, 0], [2, np.nan, 1, 2], equal_nan=True)
    assert not list(scratch.iterdir())


def test_every_faulty_file_is_named_at_once(tmp_path):
    (site := tmp_path / "site").mkdir()
    for name, text in {"good": "1", "empty": "", "huge": "1" * 11, "corrupt": "x", "../other": "1"}.items():
        (site / name).write_text(text)
    with pytest.raises(ConfideError) as error:
        read(site, ["good", "empty", "huge", "corrupt", "../other", "absent", "./good"])
    for words in ("empty: the file is empty", "huge: 11 bytes", "corrupt: no number", "`../other` leads out"):
        assert words in str(error.value)
    assert "`absent` is no file" in str(error.value)
    assert "another person's" in str(error.value)


def test_memory_holds_a_few_rows_however_many_files_there_are(tmp_path):
    for name in range(100):
        (tmp_path / str(name)).write_text("1")
    tracemalloc.start()
    found = read(tmp_path, [str(name) for name in range(100)], shape=(50_000,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.nbytes / 10
