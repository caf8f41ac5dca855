"""A text file of regional time series: either way round, with or without names and numbering."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from confide.data.brain.scans import opened
from confide.data.brain.settings import Connectivity
from confide.data.tables.cells import NO_VALUE, UNKNOWN, Floats
from confide.data.tables.decoding import as_utf8
from confide.data.tables.problems import shown
from confide.errors import ConfideError

EXTENSIONS = (".tsv", ".csv", ".txt", ".1D")
LARGEST_FILE = 50_000_000
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_SEPARATORS = "\t;|,"
# A line that begins so is a comment, unless with a spreadsheet's error such as #N/A or #DIV/0!.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")


def time_series(path: Path, feature: Connectivity, encoding: str | None) -> tuple[Floats, list[str]]:
    """A row for each region, and the regions' names or numbers if the file gives them."""
    rows = _rows(path, encoding)
    lines, values = list(rows), _numbers(path, rows)
    # Lines without a number lead up to the table: a title, or the names of its columns.
    numeric = np.flatnonzero(np.isfinite(values[:, 1:]).any(axis=1))
    if not len(numeric):
        raise ConfideError(f"{path}: no table of numbers is in this file. Extract the series again.")
    top = max((at + 1 for at in range(numeric[0]) if _is_heading(rows[lines[at]])), default=0)
    top += _numbering(values[top, 1:], values[top + 1 :, 1:])
    left = int(not np.isfinite(values[top:, 0]).any() and np.isinf(values[top:, 0]).any())
    left = left or int(_numbering(values[top:, 0], values[top:, 1:]))
    width = max((len(rows[line]) for line in lines[top:]), default=0)
    for line, row in zip(lines[top:], values[top:], strict=True):
        if len(rows[line]) != width:
            raise ConfideError(
                f"{path}, line {line}: {len(rows[line])} values, where other lines have {width}. "
                "The file may be cut short: copy it again."
            )
        for place in np.flatnonzero(np.isinf(row[left:]))[:1]:
            raise ConfideError(
                f"{path}, line {line}: {shown(rows[line][left + place])} is no number. Mend it."
            )
    table = values[top:, left:width]
    # Some programs end each line with a separator.
    if all(not rows[line][-1].strip() for line in lines[top:]):
        table = table[:, :-1]
    if _lines_are_regions(path, table, feature):
        return table, [rows[line][0].strip() for line in lines[top:] if left]
    names = [name.strip() for name in rows[lines[top - 1]] if name.strip()] if top else []
    return table.T, names[-feature.regions :]


def _rows(path: Path, encoding: str | None) -> dict[int, list[str]]:
    """The cells of each line that holds any, by its number, with a point for the decimal mark."""
    with opened(path) as stream:
        data = stream.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise ConfideError(
            f"{path}: over {LARGEST_FILE:,} bytes when unpacked. Give the regions' means only."
        )
    lines = as_utf8(data, str(path), encoding).decode().replace("−", "-").splitlines()
    longest = max(lines, key=lambda line: len(line.encode().translate(None, _NOT_DIGITS)), default="")
    separator = next((mark for mark in _SEPARATORS if mark in longest), " ")
    if separator == " ":
        lines = [line.strip() for line in lines]
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return {
            number: [cell.replace(",", ".") for cell in row] if "," in "".join(row) else row
            for number, row in enumerate(rows, 1)
            if any(map(str.strip, row)) and not _COMMENT.match(row[0])
        }
    except csv.Error:
        raise ConfideError(f"{path}: not a text table. Save the series as CSV or TSV.") from None


def _numbers(path: Path, rows: dict[int, list[str]]) -> Floats:
    width = max(map(len, rows.values()), default=1)
    if len(rows) * width > LARGEST_FILE:
        raise ConfideError(f"{path}: its lines differ widely in length. Extract the series again.")
    values = np.full((len(rows), width), np.nan)
    for row, cells in zip(values, rows.values(), strict=True):
        try:
            row[: len(cells)] = cells
        except ValueError:
            row[: len(cells)] = list(map(_number, cells))
    return values


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan if cell.strip().lower() in NO_VALUE else UNKNOWN


def _is_heading(cells: list[str]) -> bool:
    """Whether the line holds words. A line that is blank but for its name is a missing region or time point."""
    return any(math.isinf(_number(cell)) for cell in (cells[1:] if "".join(cells[1:]).strip() else cells))


def _numbering(edge: Floats, body: Floats) -> bool:
    """Whether the first line or column counts the others: in even steps, or by an atlas's rising labels."""
    edge = edge[~np.isnan(edge)]
    if len(edge) < 2 or not np.isfinite(edge).all() or (steps := np.diff(edge)).min() <= 0:
        return False
    labels = not (edge % 1).any() and bool((body[np.isfinite(body)] % 1).any())
    return labels or (len(edge) > 3 and bool(np.allclose(steps, steps[0], rtol=1e-3, atol=0)))


def _lines_are_regions(path: Path, table: Floats, feature: Connectivity) -> bool:
    size = f"{table.shape[0]:,} lines of {table.shape[1]:,} numbers"
    if feature.regions not in table.shape:
        raise ConfideError(f"{path}: {size}, and the study has {feature.regions} regions. Use its atlas.")
    if table.shape[0] != table.shape[1]:
        return len(table) == feature.regions
    if np.allclose(table, table.T, equal_nan=True):
        raise ConfideError(f"{path}: a symmetric matrix. Give the time series that it was made from.")
    if not feature.rows:
        raise ConfideError(
            f'{path}: {size}, so a line may be a region or a time point. Give the feature `rows = "time"` or '
            '`rows = "regions"` in the study.'
        )
    return feature.rows == "regions"
