"""FreeSurfer's tables, whose first column holds the subjects under the name of the measure."""

from dataclasses import replace

import polars as pl

from confide.data.tables.identifiers import identifiers, people_in
from confide.data.tables.problems import Problems, shown
from confide.data.tables.table import Column, Table, is_freesurfer
from confide.errors import ConfideError
from confide.kernel.patients.identifiers import canonical_form
from confide.wording import counted


def with_subjects(
    tables: list[Table], patient: frozenset[str], subject: frozenset[str], *, only_listed: bool
) -> list[Table]:
    """FreeSurfer's tables made fit to join. The sets hold the site's names for two of the study's columns.

    Subjects are patients, unless the study has a column for them: then the measures join that column's table.
    With `only_listed`, a subject that the site's other tables do not name is left out, since it may be a
    second scan of someone whom they do name.
    """
    measures = [table for table in tables if is_freesurfer(table.header) and len(table.columns) > 1]
    others = [table for table in tables if not is_freesurfer(table.header)]
    if not measures or not (patient or subject):
        return tables
    if not subject:
        keys = (table.find_any(patient) for table in others if only_listed)
        listed = [people_in(key, Problems()) for key in keys if key]
        return [*others, *(_by_patient(table, patient, listed) for table in measures)]
    for place, table in enumerate(others):
        if wanted := table.find_any(subject):
            for measure in measures:
                table = _joined(table, wanted, table.find_any(patient), measure)
            return [*others[:place], table, *others[place + 1 :]]
    raise ConfideError(
        f"{measures[0].origin}: no table beside it has the column {shown(min(subject))}, which says whose each "
        "subject is. Give the folder that holds both tables."
    )


def _subjects(column: Column) -> pl.Series:
    # A list of folders, as a shell completes it, leaves a slash after each.
    return identifiers(column, Problems()).str.strip_chars_end("/")


def _by_patient(table: Table, patient: frozenset[str], listed: list[pl.Series]) -> Table:
    if table.find_any(patient):
        return table
    (first, *rest), name = table.columns, min(patient)
    subjects = _subjects(first)
    table = replace(
        table, columns=(replace(first, name=name, values=subjects), *rest), header=(*table.header, name)
    )
    if not listed:
        return table
    unknown = ~canonical_form(subjects).is_in(pl.concat(listed).implode()).fill_null(True)
    if unknown.all():
        raise ConfideError(
            f"{table.origin}: none of its subjects is a patient of the other tables. Spell them alike, or "
            "give the column of subjects as `data.freesurfer` in the study."
        )
    note = f"{table.origin}: {counted(int(unknown.sum()), 'subject')} left out, whom no other table names"
    return replace(table, notes=(*table.notes, note)).take((~unknown).arg_true()) if unknown.any() else table


def _joined(table: Table, wanted: Column, patient: Column | None, measure: Table) -> Table:
    first, problems = measure.columns[0], Problems()
    held, asked = canonical_form(_subjects(first)), canonical_form(_subjects(wanted))
    problems.cells(first, held.is_null() | held.is_duplicated(), "Each subject must be named, and only once.")
    problems.raise_any()
    rows = asked.replace_strict(held, range(len(held)), default=None, return_dtype=pl.UInt32)
    if rows.is_null().all():
        raise ConfideError(
            f"{measure.origin}: none of its subjects is in the column {shown(wanted.name)} of {wanted.origin}. "
            "Spell them there as this table does."
        )
    people = people_in(patient, Problems()) if patient else pl.int_range(len(rows), eager=True)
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
