"""Workbooks. Each sheet is a table."""

import io
import re
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from confide.data.tables import limits
from confide.data.tables.cells import EITHER_WAY
from confide.data.tables.headers import SEARCHED_ROWS, check_last_row, find_header, likely_header
from confide.data.tables.table import Column, Table, WantedColumns, filled_rows, row_numbers
from confide.errors import ConfideError, nearest

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(data: bytes, origin: str, request: WantedColumns) -> list[Table]:
    import fastexcel

    try:
        _check_unpacked(data, origin)
        book = fastexcel.read_excel(data)
        if request.sheet and request.sheet not in book.sheet_names:
            raise ConfideError(
                f"{origin}: no sheet `{request.sheet}`. {nearest(request.sheet, book.sheet_names)}"
            )
        names = [request.sheet] if request.sheet else book.sheet_names
        tables, request = [], replace(request, one_name_will_do=True) if len(names) > 1 else request
        for name in names:
            tables += _table(book, name, f"{origin}, sheet {name!r}" if len(names) > 1 else origin, request)
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise ConfideError(
            f"{origin}: cannot be read as a workbook. Remove any password, and save it again as .xlsx."
        ) from None
    if not tables:
        raise ConfideError(f"{origin}: no table is in this file. Export it again.")
    return tables


def _check_unpacked(data: bytes, origin: str) -> None:
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_size(origin, sum(part.file_size for part in archive.infolist()))
        for name in archive.namelist():
            # The reader lays out the whole rectangle, so one far-off cell would fill the memory.
            if name.startswith("xl/worksheets/") and (
                last := _LAST_CELL.search(archive.open(name).read(4096))
            ):
                width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(last[1])))
                if width * int(last[2]) > limits.MAX_SHEET_CELLS:
                    raise ConfideError(
                        f"{origin}: a sheet reaches to {(last[1] + last[2]).decode()}, past the limit of "
                        f"{limits.MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
                    )


def _table(book: "ExcelReader", name: str, origin: str, request: WantedColumns) -> list[Table]:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    cells = sheet.to_polars() if sheet.height else pl.DataFrame()
    if cells.is_empty() or not len(used := filled_rows(cells.get_columns()).arg_true()):
        return []
    top = [[cell or "" for cell in row] for row in cells[used[:SEARCHED_ROWS]].rows()]
    found = find_header(top, origin, request)
    at = likely_header(top) if found is None else found
    header = tuple(name.strip() for name in top[at])
    body = used[at + 1 :]
    check_last_row([cell or "" for cell in cells.row(used[-1])], top[at + 1 : len(used) - 1], origin)
    rows = row_numbers(1, len(cells)).gather(body)
    places = [] if found is None and request.names is not None else request.positions(header)
    columns = {at: Column(header[at], cells.to_series(at).gather(body), origin, rows) for at in places}
    # A number cell 1.234 is certain. The same typed as text may mean 1234.
    if doubtful := [at for at, column in columns.items() if column.values.str.contains(EITHER_WAY).any()]:
        typed = book.load_sheet(name, header_row=None, skip_rows=body[0], schema_sample_rows=None)
        kinds = [column.dtype for column in typed.selected_columns]
        columns |= {at: replace(columns[at], usual_mark=None) for at in doubtful if kinds[at] == "string"}
    return [Table(origin, tuple(columns.values()), header)]
