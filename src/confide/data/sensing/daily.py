"""Daily features from a phone's and a wearable's raw logs.

A day's features come from that person's entries that ended on that day, so no later day shows in them.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from confide.data.sensing import body, location, phone
from confide.data.sensing.log import KEY, Log
from confide.data.tables.files import read_file
from confide.data.tables.folders import table_files
from confide.data.tables.identifiers import first_spellings
from confide.data.tables.problems import Problems, shown
from confide.data.tables.table import WantedColumns
from confide.errors import ConfideError
from confide.study.codes import fold


class _Kind(NamedTuple):
    """`counts` marks a log in which no entry means none, as long as the phone logged anything that day."""

    words: tuple[str, ...]
    read: Callable[[Log], pl.DataFrame]
    by_day: Callable[[pl.DataFrame], pl.DataFrame]
    counts: bool = False


_GPS = _Kind(("gps", "location", "locations"), location.read_fixes, location.by_day)
_KINDS = (
    _Kind(("calls", "call"), phone.read_calls, phone.calls_by_day, counts=True),
    _Kind(("messages", "message", "sms"), phone.read_messages, phone.messages_by_day, counts=True),
    _Kind(("apps", "app"), phone.read_apps, phone.apps_by_day, counts=True),
    _Kind(("meals", "meal"), body.read_meals, body.meals_by_day),
    _Kind(("sleep",), body.read_sleep, body.sleep_by_day),
    _Kind(("steps", "step"), body.read_steps, body.steps_by_day),
    _GPS,
)


def daily_table(source: Path, patient: str, zone: str | None) -> tuple[pl.DataFrame, list[str]]:
    """A row for each person and day that any log has, and notes on the files that were passed over."""
    entries, notes = _entries(source, patient, zone)
    found = {kind: kind.by_day(rows) for kind, rows in entries.items()}
    days = pl.concat([table.select(*KEY, phone=kind.counts or kind is _GPS) for kind, table in found.items()])
    days = days.group_by(KEY).agg(pl.col("phone").any()).sort(KEY)
    if not len(days):
        raise ConfideError(f"{source}: the logs hold no whole entry. Export them again.")
    for kind, table in found.items():
        days = days.join(table, KEY, how="left", maintain_order="left")
        if kind.counts:
            # Until a person's first entry, their phone may not keep this log at all.
            values = pl.col(table.drop(KEY).columns)
            kept = pl.col("phone") & values.is_not_null().cum_max().over("patient")
            days = days.with_columns(values.fill_null(pl.when(kept).then(0)))
    return days.drop("phone").rename({"patient": patient, "day": "date"}), notes


def _entries(source: Path, patient: str, zone: str | None) -> tuple[dict[_Kind, pl.DataFrame], list[str]]:
    files, notes = table_files(source) if source.is_dir() else ([source], [])
    problems, pieces = Problems(), {kind: list[pl.DataFrame]() for kind in _KINDS}
    for path in files:
        words = re.findall("[a-z]+", path.name.lower())
        kinds = [kind for kind in _KINDS if not set(kind.words).isdisjoint(words)]
        if len(kinds) > 1:
            problems.add(
                f"{path}: its name says both {kinds[0].words[0]} and {kinds[1].words[0]}. Rename it."
            )
        elif not kinds:
            notes.append(f"{shown(path.name)}: not read, since its name gives no kind of log")
        else:
            with problems.collecting():
                for table in read_file(
                    path, WantedColumns(Log.names(patient), patient=frozenset([fold(patient)]))
                ):
                    pieces[kinds[0]].append(kinds[0].read(Log(table, patient, zone)))
    problems.raise_any()
    if not any(pieces.values()):
        known = ", ".join(kind.words[0] for kind in _KINDS)
        raise ConfideError(f"{source}: no log is here. A log's file name holds one of the words {known}.")
    entries = {kind: pl.concat(rows, how="diagonal") for kind, rows in pieces.items() if rows}
    spellings = pl.concat([rows["patient"] for rows in entries.values()]).unique(maintain_order=True)
    one_spelling = pl.col("patient").replace(spellings, first_spellings(spellings))
    return {kind: rows.with_columns(one_spelling) for kind, rows in entries.items()}, notes
