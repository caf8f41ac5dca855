"""The files of SAS, SPSS and Stata."""

import io
from typing import Literal

import polars as pl

from confide.data.tables import limits
from confide.data.tables.table import Column, Table, WantedColumns, row_numbers
from confide.errors import ConfideError
from confide.study.codes import code_key


def read_statistical(
    kind: Literal["xport", "sas7bdat", "sav", "por", "dta"], data: bytes, origin: str, request: WantedColumns
) -> list[Table]:
    """Values that the file declares missing come back as nulls."""
    import pyreadstat

    # A transport file does not state its count of rows, but it is made of 80-byte records.
    if kind == "xport" and len(data) % 80:
        raise ConfideError(f"{origin}: not a whole SAS transport file. Copy or export it again.")
    read = getattr(pyreadstat, f"read_{kind}")
    options = {"output_format": "dict"}
    if request.encoding and kind != "por":
        options["encoding"] = request.encoding
    try:
        _, about = read(io.BytesIO(data), metadataonly=True, **options)
        header = tuple(about.column_names)
        names = [header[place] for place in request.positions(header)]
        limits.check_shape(origin, 0, len(header))
        limits.check_shape(origin, about.number_rows or 0, len(names))
        if not names:
            return [Table(origin, (), header)]
        cells, about = read(io.BytesIO(data), usecols=names, row_limit=limits.MAX_ROWS + 1, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise ConfideError(
            f"{origin}: cannot be read ({error}). Export it again, or if its text is in an old encoding, "
            "give `encoding` in the mapping file."
        ) from None
    rows = row_numbers(1, len(cells[names[0]]))
    columns = []
    for name in names:
        labels = {code_key(code): label for code, label in about.variable_value_labels.get(name, {}).items()}
        columns.append(Column(name, pl.Series(cells[name], strict=False), origin, rows, labels))
    return [Table(origin, tuple(columns), header)]
