"""Limits on the size of a site's data."""

from confide.errors import ConfideError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_SHEET_CELLS = 100_000_000
MAX_BYTES = 4_000_000_000
MAX_TABLES = 1000


def check_shape(origin: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise ConfideError(f"{origin}: more than the limit of {MAX_ROWS:,} rows. Export fewer visits.")
    if columns > MAX_COLUMNS:
        raise ConfideError(f"{origin}: more than the limit of {MAX_COLUMNS:,} columns. Export fewer.")
    if rows * columns > MAX_CELLS:
        raise ConfideError(
            f"{origin}: {rows:,} rows by {columns:,} columns pass the limit of {MAX_CELLS:,} values. "
            "Export fewer visits, or use fewer columns."
        )


def check_size(origin: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ConfideError(
            f"{origin}: larger than the limit of {MAX_BYTES / 1e9:g} GB when unpacked. "
            "Export only the study's columns."
        )
