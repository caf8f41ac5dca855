"""Columns of codes: a list in each cell, or a long table with a row for each patient and code."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from confide.data.tables.cells import readable
from confide.data.tables.identifiers import identifiers
from confide.data.tables.problems import Problems, shown
from confide.data.tables.table import Column, Table, spelled_code
from confide.errors import ConfideError
from confide.kernel.patients.identifiers import canonical_form


def spellings(codes: Sequence[int | str]) -> pl.DataFrame:
    """Each `code` as `Column.codes` may have it, with its `place`. Data frames write the number 7 as 7.0."""
    written = [(place, str(code)) for place, code in enumerate(codes)]
    written += [(place, f"{code}.0") for place, code in enumerate(codes) if isinstance(code, int)]
    listed = pl.DataFrame(written, schema={"place": pl.Int64, "code": pl.String}, orient="row")
    return listed.with_columns(spelled_code(pl.col("code"))).unique("code", keep="first")


def gathered(table: Table, patient: str | None, names: Collection[str]) -> Table:
    """Turn a table with a row for each patient and code into one row a patient. Leave other tables as they are.

    `names` are the columns that hold codes.
    """
    coded = [column for column in table.columns if column.alias in names]
    problems = Problems()
    for column in coded:
        commas = readable(column).cast(pl.String).str.contains(",", literal=True).fill_null(False)
        problems.cells(column, commas, "A code holds no comma. Put a semicolon between codes.")
    key = table.find(patient) if patient and coded else None
    patients = identifiers(key, problems) if key else None
    problems.raise_any()
    if key is None or patients is None:
        return table
    people = canonical_form(patients)
    if others := [column for column in table.columns if column.alias not in (patient, *names)]:
        if people.is_duplicated().any():
            _check_visits(people, coded, others)
        return table
    cells = {str(place): column.values.cast(pl.String) for place, column in enumerate(coded)}
    grouped = pl.DataFrame({"person": people, "patient": patients, "row": key.rows, **cells})
    if people.is_duplicated().any():
        grouped = grouped.group_by("person", maintain_order=True).agg(
            pl.col("patient", "row").first(), pl.col(*cells).str.join(";")
        )
    columns = zip((key, *coded), ("patient", *cells), strict=True)
    return replace(
        table, columns=tuple(replace(c, values=grouped[at], rows=grouped["row"]) for c, at in columns)
    )


def _check_visits(patients: pl.Series, coded: list[Column], others: list[Column]) -> None:
    """Refuse rows that differ only in one code. Each would be read as a visit with that code alone."""
    rest = pl.DataFrame([patients, *(column.values.alias(str(at)) for at, column in enumerate(others))])
    lists = any(column.codes["row"].is_duplicated().any() for column in coded)
    if not lists and rest.n_unique() == patients.n_unique():
        raise ConfideError(
            f"{coded[0].origin}: it has a row for each {shown(coded[0].name)}, and repeats {shown(others[0].name)} "
            "in each. Give a folder with two tables: one of patients, and one of patient and code alone."
        )
