"""One table of a raw log, read column by column."""

from collections.abc import Mapping
from math import nan

import polars as pl

from confide.data.tables.cells import NO_VALUE, UNKNOWN, Key, NumberStyle, decode, numbers, report_unknown
from confide.data.tables.checking import Checker
from confide.data.tables.identifiers import identifiers
from confide.data.tables.table import Column, Table
from confide.data.times import moments_of
from confide.study.codes import fold
from confide.vocabulary import argument

KEY = ("patient", "day")
DAY_SECONDS = 86_400
# Each column's names, the usual one first.
_NAMES = {
    "time": ("time", "start", "start_time", "timestamp", "datetime"),
    "end": ("end", "end_time", "stop"),
    "seconds": ("seconds", "duration_seconds"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng", "long"),
    "direction": ("direction", "type"),
    "contact": ("contact", "number"),
    "app": ("app", "package"),
    "category": ("category",),
    "steps": ("steps", "count"),
}


class Log:
    def __init__(self, table: Table, patient: str, zone: str | None) -> None:
        self._checker, self._patient, self._zone = Checker(table), patient, zone
        self._problems = self._checker.problems

    @staticmethod
    def names(patient: str) -> frozenset[str]:
        return frozenset([fold(patient), *(name for names in _NAMES.values() for name in names)])

    def events(self, **values: pl.Series | None) -> pl.DataFrame:
        """The key, the `local` and `utc` time, and those of `values` that the log has."""
        return self._rows(self._moments("time"), values)

    def spans(self, *, exact: bool = False, **values: pl.Series | None) -> pl.DataFrame:
        """Like `events`, at the end of each entry, with its `seconds` and the local time of its `start`."""
        start = self._moments("time", exact=exact)
        if self._checker.columns(_NAMES["seconds"], None):
            seconds = self.numbers("seconds", 0, DAY_SECONDS).fill_null(0)
            end = start.select(pl.all() + pl.duration(seconds=pl.lit(seconds).cast(pl.Int64)))
        else:
            end = self._moments(
                "end", "says when an entry ended, unless `seconds` gives its length", exact=exact
            )
            seconds = (end["utc"] - start["utc"]).dt.total_seconds().cast(pl.Float64)
            cause = "An entry ends after its start, and within a day of it. Mend or remove the row."
            self._problems.cells(self._column("end"), ~seconds.is_between(0, DAY_SECONDS), cause)
        return self._rows(end, values | {"seconds": seconds, "start": start["local"]})

    def numbers(self, name: str, low: float, high: float) -> pl.Series:
        column = self._column(name)
        found = pl.Series(
            numbers(column, (), NumberStyle(expected=(low, high)), self._problems), nan_to_null=True
        )
        self._problems.cells(
            column, ~found.is_between(low, high), f"Expected a number from {low:,} to {high:,}."
        )
        return found

    def directions(self, meanings: Mapping[Key, float]) -> pl.Series:
        column = self._column("direction")
        found = decode(column, lambda key: meanings.get(key, nan if key in NO_VALUE else UNKNOWN))
        words = ", ".join(key for key in meanings if isinstance(key, str))
        report_unknown(column, found, self._problems, f"A direction is one of {words}. Recode the value.")
        return pl.Series(found, nan_to_null=True)

    def words(self, name: str) -> pl.Series | None:
        """In lower case and never null, or None if the log has no such column."""
        if not self._checker.columns(_NAMES[name], None):
            return None
        return self._column(name).values.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")

    def _column(self, name: str, role: str = "this kind of log needs") -> Column:
        names = _NAMES.get(name) or (self._patient,)
        if not (found := self._checker.columns(names, None)):
            header = ", ".join(
                f"`{own[:40]}`" for own in self._checker.table.header[:12] if own.isprintable()
            )
            self._problems.add(
                f"{self._checker.table.origin}: no column `{names[0]}`, which {role}. It has {header}."
            )
            self._problems.raise_any()
        return self._checker.table.find(found[0].name) or found[0]

    def _moments(self, name: str, *role: str, exact: bool = False) -> pl.DataFrame:
        column = self._column(name, *role)
        moments = moments_of(column, self._zone, self._problems, exact=exact)
        blank = moments["local"].is_null()
        self._problems.cells(column, blank, "Fill in the time, or remove the row.")
        if not moments["timed"].any():
            self._problems.cells(column, ~blank, "A log needs the time of day too, as in 2020-12-31 23:59.")
        return moments.drop("timed")

    def _rows(self, moments: pl.DataFrame, values: Mapping[str, pl.Series | None]) -> pl.DataFrame:
        patients = identifiers(
            self._column("patient", f"names the person (see {argument('patient')})"), self._problems
        )
        self._problems.raise_any()
        given = {name: series for name, series in values.items() if series is not None}
        return moments.with_columns(patients, day=pl.col("local").dt.date(), **given)


def without_overlap(spans: pl.DataFrame) -> pl.DataFrame:
    """`minutes` leaves out what an earlier entry of the day has covered, as when two devices log one night."""
    spans = spans.with_columns(begun=pl.col("utc") - pl.duration(seconds=pl.col("seconds").cast(pl.Int64)))
    covered = pl.col("utc").cum_max().shift().over(KEY)
    fresh = (pl.col("utc") - pl.max_horizontal("begun", covered)).dt.total_seconds().clip(0)
    return spans.sort("begun", "utc", maintain_order=True).with_columns(
        minutes=fresh / 60, apart=(pl.col("begun") > covered).fill_null(True)
    )
