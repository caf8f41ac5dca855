"""The separator and the header of a text table. The line that names the wanted columns decides both."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from confide.data.tables.headers import SEARCHED_ROWS, find_header, known_names, likely_header, width_of
from confide.data.tables.table import WantedColumns
from confide.errors import ConfideError

# In a narrower table, a line with one value is a row.
NARROWEST_WITH_NOTES = 3
_SEPARATORS = "\t;,|"
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    # Rows as a spreadsheet counts them, and lines of text, down to and including the header.
    header_rows: int
    header_lines: int
    sample: list[list[str]]
    is_guess: bool = False

    @cached_property
    def usual_mark(self) -> str | None:
        """The decimal mark to expect. With None, numbers are read as with ".", and more are refused as ambiguous."""
        if self.separator == ";":
            return ","
        return None if any(_DECIMAL_COMMA.fullmatch(cell) for row in self.sample for cell in row) else "."


class _Reading(NamedTuple):
    """The first rows under one separator, and the lines of text down to and including each."""

    separator: str
    rows: list[list[str]]
    ends: list[int]

    def layout(self, at: int) -> Layout:
        header = [name.strip() for name in self.rows[at]]
        return Layout(self.separator, header, at + 1, self.ends[at], self.rows[at + 1 :])


def find_layout(start: bytes, origin: str, request: WantedColumns) -> Layout:
    """Find the separator and the header.

    If no row names the wanted columns, the result has `is_guess` set, and is used only for messages and drafts.
    """
    lines = [line.decode(errors="ignore") for line in islice(io.BytesIO(start), 10 * SEARCHED_ROWS)]
    readings = [_reading(lines, separator) for separator in _SEPARATORS]
    readings = [reading for reading in readings if any(map(width_of, reading.rows))]
    if not readings:
        raise ConfideError(f"{origin}: no table is in this file. Export it again.")
    # Each line under the separator that gives it the most wanted names, and then the most cells.
    best: dict[int, tuple[tuple[int, int], _Reading, int]] = {}
    for reading in readings:
        for at, (line, row) in enumerate(zip([0, *reading.ends], reading.rows, strict=False)):
            fit = known_names(row, request), width_of(row)
            if line not in best or fit > best[line][0]:
                best[line] = fit, reading, at
    choices = [best[line][1:] for line in sorted(best)]
    if (found := find_header([reading.rows[at] for reading, at in choices], origin, request)) is not None:
        reading, at = choices[found]
        return reading.layout(at)

    def regularity(layout: Layout) -> int:
        width = len(layout.header)
        return (1 + sum(len(row) == width for row in layout.sample)) * (width - 1)

    guesses = (reading.layout(likely_header(reading.rows)) for reading in readings)
    return replace(max(guesses, key=regularity), is_guess=True)


def _reading(lines: list[str], separator: str) -> _Reading:
    reader, reading = (
        csv.reader(lines, delimiter=separator, skipinitialspace=True),
        _Reading(separator, [], []),
    )
    # Under the wrong separator a whole row is one field, which may pass the module's limit.
    with suppress(csv.Error):
        for row in islice(reader, SEARCHED_ROWS):
            reading.rows.append(row)
            reading.ends.append(reader.line_num)
    return reading
