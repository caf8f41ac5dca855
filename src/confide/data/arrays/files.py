"""A column of paths to one array, a file at a time, so that memory does not grow with their number."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from confide.data.arrays.reading import FeatureSource
from confide.data.tables.problems import Problems, place_of
from confide.data.tables.table import Column
from confide.errors import ConfideError
from confide.wording import counted

# A row's file, from its cell and the cell's place in messages.
Locate = Callable[[str, str], Path]


def read_files(
    reading: FeatureSource,
    column: Column,
    shape: tuple[int, ...],
    read: Callable[[Path], NDArray[Any]],
    *,
    largest: int,
    locate: Locate | None = None,
) -> NDArray[np.float32]:
    """Row i is `read` of the file that cell i names, or NaN for a blank. One error names all the faulty files.

    `read` returns an array of `shape`, or raises a ConfideError that names the file. It sees no file that is
    empty or over `largest` bytes. The result maps a nameless file, which only its owner could ever open, and
    which goes when the array or the process does.
    """
    problems = Problems()
    files = files_of(reading, column, locate or reading.file, problems)
    _check_room(reading, 4 * len(files) * math.prod(shape))
    blank = np.full(shape, np.nan, np.float32)
    with tempfile.TemporaryFile() as store:
        for file in files:
            row = blank
            if file:
                with problems.collecting():
                    check_size(file, largest)
                    row = np.ascontiguousarray(read(file), np.float32).reshape(shape)
            if not problems:
                store.write(row.data)
        problems.raise_any()
        if not files:
            return np.empty((0, *shape), np.float32)
        store.flush()
        return np.memmap(store, np.float32, "r", shape=(len(files), *shape))


def files_of(reading: FeatureSource, column: Column, locate: Locate, problems: Problems) -> list[Path | None]:
    files: list[Path | None] = [None] * len(column.values)
    for index, (cell, row) in enumerate(zip(column.values, column.rows, strict=True)):
        if cell is None or not str(cell).strip():
            continue
        place = f"{place_of(column)}, row {row}"
        with problems.collecting():
            files[index] = file = locate(str(cell), place)
            reading.claim(file, reading.person(index), place)
    return files


def check_size(file: Path, largest: int) -> None:
    if not os.access(file, os.R_OK):
        raise ConfideError(f"{file}: no permission to read it. Give this user access, or blank its cell.")
    if not (size := file.stat().st_size):
        raise ConfideError(f"{file}: the file is empty. Copy it again, or blank its cell.")
    if size > largest:
        raise ConfideError(
            f"{file}: {counted(size, 'byte')} pass the limit of {largest:,}. "
            "Check that it is the right file, or blank its cell."
        )


def _check_room(reading: FeatureSource, size: int) -> None:
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise ConfideError(
            f"{folder}: no room for the {size / 1e9:,.1f} GB of `{reading.name}`. "
            "Free some, or set TMPDIR to a folder on a larger disk."
        )
