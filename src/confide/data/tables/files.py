"""Choosing a file's reader by its ending."""

import gzip
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from confide.data.tables import limits
from confide.data.tables.delimited import read_delimited
from confide.data.tables.excel import read_workbook
from confide.data.tables.frames import read_parquet
from confide.data.tables.statistical import read_statistical
from confide.data.tables.table import Table, WantedColumns
from confide.errors import ConfideError

READERS: dict[str, Callable[[bytes, str, WantedColumns], list[Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".psv", ".dat"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".sav", ".zsav"), partial(read_statistical, "sav")),
    ".por": partial(read_statistical, "por"),
    ".dta": partial(read_statistical, "dta"),
    ".xpt": partial(read_statistical, "xport"),
    ".sas7bdat": partial(read_statistical, "sas7bdat"),
}
_BEST_PACKING = 1032


def ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, request: WantedColumns) -> list[Table]:
    """The file's tables: one, unless it is a workbook."""
    reader = READERS.get(ending(path) or ".csv")
    if reader is None and path.exists():
        raise ConfideError(f"{path}: not a kind of table that Confide reads: {' '.join(READERS)}.")
    data = file_bytes(path)
    return (reader or read_delimited)(data, str(path), request)


def file_bytes(path: Path) -> bytes:
    try:
        limits.check_size(str(path), path.stat().st_size)
        return _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ConfideError(f"{path}: not a whole gzip file. Copy or pack it again.") from None
    except OSError as error:
        raise ConfideError(f"{path}: {error.strerror}. Check the path.") from None


def _unpacked(path: Path) -> bytes:
    # Measure before keeping anything, so that a file past the limit costs no memory.
    if path.stat().st_size * _BEST_PACKING > limits.MAX_BYTES:
        with gzip.open(path) as packed:
            limits.check_size(str(path), packed.seek(limits.MAX_BYTES + 1))
    return gzip.decompress(path.read_bytes())
