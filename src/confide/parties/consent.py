"""Leaving out the patients who withdrew their consent."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from confide.errors import ConfideError
from confide.records.records import Records
from confide.records.tables.identifiers import identifiers, spelled_plainly
from confide.records.tables.problems import Problems
from confide.records.tables.table import Column


def as_listed(patients: Iterable[object]) -> set[str]:
    """The identifiers that a steward gave, read as a table's would be."""
    given = pl.Series([text for text in map(str, patients) if text.strip()], dtype=pl.String)
    problems, rows = Problems(), pl.Series(range(1, len(given) + 1), dtype=pl.Int64)
    read = identifiers(Column("patient", given, "the list of withdrawals", rows), problems)
    problems.raise_any()
    return set(spelled_plainly(read))


def without(records: Records, withdrawn: Collection[str]) -> Records:
    if not withdrawn:
        return records
    if records.patients is None:
        raise ConfideError(
            "Some patients have withdrawn, and records without a patient column do not say whose they are. "
            "Name the column in the policy and in the study."
        )
    # Missing a withdrawal is a worse mistake than leaving out someone whose identifier is spelled alike.
    gone = spelled_plainly(records.patients).is_in(list(withdrawn))
    return records.take(np.flatnonzero(~gone.to_numpy()))
