"""Making sure that one row's quotation marks take in no other row."""

import re

import numpy as np
import polars as pl

from confide.errors import ConfideError
from confide.records.tables.identifiers import canonical_form
from confide.records.tables.layout import Layout

_MEND = "Export the table again, with quotation marks around every value that holds one."


def check_quotes(data: bytes, origin: str, layout: Layout, key: int) -> None:
    """`key` is the place of the column that says whose a row is."""
    if b'"' not in data:
        return
    lines, separator = pl.read_lines(data).to_series(), re.escape(layout.separator)
    # Only marks that open a value may span lines. Others come in pairs, whose second opens no value.
    paired = rf'"(?:[^"\n]*[^"\n{separator}])?"'
    value = rf'(?:"[^"]*")*(?:[^"\n{separator}]|{paired})*'
    row = rf"{value}(?:{separator}{value})*"
    unfinished = (~lines.str.contains(rf"^{row}$")).arg_true()
    if not len(unfinished := unfinished.filter(unfinished >= layout.header_lines)):
        return
    # A row goes on to the first line at which its marks are even in number.
    even = np.flatnonzero(
        lines.str.count_matches('"', literal=True)[layout.header_lines :].cum_sum() % 2 == 0
    )
    last = np.append(even + layout.header_lines, len(lines) - 1)
    first = np.append(layout.header_lines, last[:-1] + 1)
    chosen = np.unique(np.searchsorted(last, unfinished))
    rows = pl.DataFrame({"first": first[chosen], "last": last[chosen]})
    rows = rows.select("first", at=pl.int_ranges("first", pl.col("last") + 1)).explode("at")
    rows = rows.with_columns(line=lines.gather(rows["at"]))
    whole = rows.group_by("first", maintain_order=True).agg(pl.col("line").str.join("\n"))
    for start in whole.filter(~pl.col("line").str.contains(rf"^{row}$"))["first"][:1]:
        raise ConfideError(
            f"{origin}, line {start + 1}: a quotation mark is never closed, or stands inside an unquoted "
            f"value. {_MEND}"
        )
    for start, at in _swallowed(rows, layout, key).select("first", "at")[:1].iter_rows():
        raise ConfideError(
            f"{origin}, line {start + 1}: a quotation mark opens a value that takes in line {at + 1}, which "
            f"looks like a row of its own. {_MEND}"
        )


def _swallowed(rows: pl.DataFrame, layout: Layout, key: int) -> pl.DataFrame:
    """The lines within quoted values that are rows, when they are read with no regard to quotation marks.

    Two stray marks of one person give a later line with that person's identifier. Those of two people give
    lines that are all as wide as the table, with identifiers of one pattern.
    """
    rows = rows.filter(pl.col("line").str.contains(r"\S"))
    cells = rows["line"].str.replace_all('"', "", literal=True).str.split(layout.separator)
    rows = rows.with_columns(
        wide=cells.list.len() >= len(layout.header),
        person=canonical_form(cells.list.get(key, null_on_oob=True)),
    )
    person, wide = pl.col("person"), pl.col("wide")
    pattern = person.str.replace_all(r"\d+", "0").str.replace_all(r"\p{L}+", "a")
    alike = (wide & pattern.str.contains("0") & (pattern == pattern.first())).all()
    same = wide & wide.first() & (person == person.first()) & (person != "")
    return rows.filter(pl.col("at") > pl.col("first"), (same | alike).over("first"))
