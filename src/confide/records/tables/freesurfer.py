"""FreeSurfer's tables, whose first column holds the subjects under the name of the measure."""

from dataclasses import replace

import polars as pl

from confide.errors import ConfideError
from confide.records.tables.identifiers import identifiers, loose
from confide.records.tables.problems import Problems, shown
from confide.records.tables.table import Column, Table, is_freesurfer
from confide.wording import counted


def with_subjects(tables: list[Table], patient: frozenset[str], subject: frozenset[str]) -> list[Table]:
    """FreeSurfer's tables made fit to join. The sets hold the site's names for two of the study's columns.

    Subjects are patients, unless the study has a column for them: then the measures join that column's table.
    """
    measures = [table for table in tables if is_freesurfer(table.header) and len(table.columns) > 1]
    others = [table for table in tables if not is_freesurfer(table.header)]
    if not measures or not (patient or subject):
        return tables
    if not subject:
        return [*others, *(_by_patient(table, patient) for table in measures)]
    for place, table in enumerate(others):
        if wanted := _find(table, subject):
            for measure in measures:
                table = _beside(table, wanted, _find(table, patient), measure)
            return [*others[:place], table, *others[place + 1 :]]
    raise ConfideError(
        f"{measures[0].origin}: no table beside it has the column {shown(min(subject))}, which says whose each "
        "subject is. Give the folder that holds both tables."
    )


def _find(table: Table, names: frozenset[str]) -> Column | None:
    return next(filter(None, map(table.find, sorted(names))), None)


def _subjects(column: Column) -> pl.Series:
    # A list of folders, as a shell completes it, leaves a slash after each.
    return identifiers(column, Problems()).str.strip_chars_end("/")


def _by_patient(table: Table, patient: frozenset[str]) -> Table:
    if _find(table, patient):
        return table
    (first, *rest), name = table.columns, min(patient)
    columns = replace(first, name=name, values=_subjects(first)), *rest
    return replace(table, columns=columns, header=(*table.header, name))


def _beside(table: Table, wanted: Column, patient: Column | None, measure: Table) -> Table:
    first, problems = measure.columns[0], Problems()
    held, asked = loose(_subjects(first)), loose(_subjects(wanted))
    problems.cells(first, held.is_null() | held.is_duplicated(), "Each subject must be named, and only once.")
    problems.raise_any()
    rows = asked.replace_strict(held, range(len(held)), default=None, return_dtype=pl.UInt32)
    if rows.is_null().all():
        raise ConfideError(
            f"{measure.origin}: none of its subjects is in the column {shown(wanted.name)} of {wanted.origin}. "
            "Spell them there as this table does."
        )
    people = identifiers(patient, Problems()) if patient else pl.int_range(len(rows), eager=True)
    owners = pl.DataFrame({"person": people, "row": rows}).select(pl.col("person").n_unique().over("row"))
    shared = (owners.to_series() > 1) & rows.is_not_null()
    problems.cells(wanted, shared, "Two people have this subject. Give each their own.")
    problems.raise_any()
    unmatched = {"row": rows.null_count(), "subject": len(held) - rows.drop_nulls().n_unique()}
    notes = [
        f"{measure.origin}: no match by {shown(wanted.name)} for {counted(count, noun)}"
        for noun, count in unmatched.items()
        if count
    ]
    return Table(
        table.origin,
        (*table.columns, *measure.take(rows).columns[1:]),
        (*table.header, *measure.header),
        (*table.notes, *measure.notes, *notes),
    )
