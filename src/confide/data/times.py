"""Dates and times in a table's column, as the person's own calendar and clock showed them."""

from collections.abc import Callable
from datetime import time
from functools import cache

import polars as pl

from confide.data.dates import TIME, day_first, parse_dates
from confide.data.tables.cells import NO_VALUE, readable
from confide.data.tables.problems import Problems, place_of, shown
from confide.data.tables.table import Column
from confide.errors import ConfideError
from confide.vocabulary import argument

# Seconds or milliseconds since 1970, from 2001 on. No date is written with that many digits.
_EPOCH = r"^(1\d{9}|2[0-4]\d{8})(\d{3})?(\.\d*)?$"
_USUAL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9]$"
# Taking a time apart needs some hundreds of bytes, so a long log goes in slices.
_ROWS_AT_ONCE = 200_000
GIVE_ZONE = "Give the time zone, such as Europe/Athens: `time_zone` in the study or the mapping file"


def days_of(column: Column, zone: str | None, problems: Problems) -> pl.Series:
    """Each cell's day. Midnight in UTC is how programs write a bare date, so it stays the day written."""
    times = _read(column)
    in_utc = (times["offset"] == 0).fill_null(False)
    bare = in_utc & (times["written"].dt.time() == time(0))
    if zone is None:
        problems.cells(column, in_utc & ~bare, f"A time in UTC may fall on another day there. {GIVE_ZONE}.")
    written, local = times["written"].dt.date(), _local(times, zone).dt.date()
    if (in_utc & ~bare).any():
        problems.cells(
            column,
            bare & (written != local),
            f"This may be a bare date, or an evening in {zone}. Write it in local time.",
        )
    return written.zip_with(bare, local)


def moments_of(
    column: Column, zone: str | None, problems: Problems, *, exact: bool = False, mend: str = ""
) -> pl.DataFrame:
    """`local` is what the clock showed, and `utc` serves to measure time across a change of the clocks.

    Unless `exact`, a time that cannot be placed in UTC is taken as it stands, or as its first reading.
    """
    mend = mend or f"Give the time zone with {argument('time_zone')}, such as Europe/Athens."
    times = _read(column)
    written, plain = times["written"], times["offset"].is_null() & times["written"].is_not_null()
    utc = _utc(times)
    if zone is None:
        problems.cells(column, times["offset"] == 0, f"A time in UTC may fall on another day there. {mend}")
        if exact:
            problems.cells(column, plain, f"The clocks may have changed that night. {mend}")
    else:
        placed = written.dt.replace_time_zone(
            zone, ambiguous="null" if exact else "earliest", non_existent="null"
        )
        utc = utc.fill_null(placed.dt.convert_time_zone("UTC").dt.replace_time_zone(None))
        problems.cells(
            column,
            plain & utc.is_null(),
            f"The clocks in {zone} changed then, and showed this time twice or never. Add its offset, as in "
            "2021-10-31 03:30+02:00.",
        )
    return pl.DataFrame(
        {"local": _local(times, zone), "utc": utc.fill_null(written), "timed": times["timed"]}
    )


def instants_of(column: Column) -> pl.Series:
    """Milliseconds since 1970, for measuring short spans. A time with no offset is taken to be in UTC."""
    times = _read(column)
    return _utc(times).fill_null(times["written"]).dt.epoch("ms") + 1000 * times["fraction"]


def _utc(times: pl.DataFrame) -> pl.Series:
    return times.select(pl.col("written") - pl.duration(minutes="offset")).to_series()


def _local(times: pl.DataFrame, zone: str | None) -> pl.Series:
    """Local time in `zone`. Without a zone, the time as written is taken to be local."""
    if zone is None:
        return times["written"]
    moved = _utc(times).dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return moved.fill_null(times["written"])


def _read(column: Column) -> pl.DataFrame:
    """The time as `written`, its `offset` in minutes if it has one, and whether it is more than a date.

    `fraction` is the part of a second that `written` leaves out.
    """
    values, where = readable(column), place_of(column)
    text = values.fill_nan(None) if values.dtype.is_float() else values
    text = text.cast(pl.String)
    order = cache(lambda: day_first(text.str.strip_chars(), where))
    slices = (text.slice(start, _ROWS_AT_ONCE) for start in range(0, len(text) or 1, _ROWS_AT_ONCE))
    return pl.concat([_read_slice(each, where, order) for each in slices])


def _read_slice(text: pl.Series, where: str, is_day_first: Callable[[], bool]) -> pl.DataFrame:
    if text.str.contains(_USUAL).all():
        form = "%Y-%m-%dT%H:%M:%S" if text.str.contains("T", literal=True).any() else "%Y-%m-%d %H:%M:%S"
        written = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
        if written.null_count() == text.null_count():
            return written.to_frame("written").with_columns(
                offset=pl.lit(None, pl.Int64), fraction=0.0, timed=pl.col("written").is_not_null()
            )
    text = text.str.strip_chars().str.replace(r"^(\d{8})\.0$", "$1")
    text = text.set(text.str.to_lowercase().is_in([*NO_VALUE, "nat"]).fill_null(False), None)
    counted = text.str.contains(_EPOCH).fill_null(False)
    since = text.set(~counted, None).cast(pl.Float64)
    text = text.set(counted, None)
    # Without their times the dates have few spellings, and each is parsed once.
    dates = text.str.replace(TIME, "")
    parts = text.str.extract_groups(TIME).struct.unnest()
    parts = parts.with_columns(day=parse_dates(dates, where, is_day_first), since=since)
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half").str.to_lowercase()
    if len(bad := text.filter(parts.select((hour > 24) | (minute > 59) | (second > 60)).to_series())):
        raise ConfideError(f"{where}: {shown(bad[0])} is not a time of day. Write it as 23:59:59.")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    epoch = pl.col("since") * pl.when(pl.col("since") < 1e11).then(1e6).otherwise(1e3)
    offset = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return parts.select(
        written=pl.coalesce(
            pl.col("day").cast(pl.Datetime("us")) + pl.duration(hours=hour, minutes=minute, seconds=second),
            epoch.cast(pl.Int64).cast(pl.Datetime("us")),
        ),
        offset=pl.when(pl.col("zone").is_not_null() | epoch.is_not_null()).then(offset),
        fraction=("0." + pl.col("fraction")).cast(pl.Float64).fill_null(0),
        timed=pl.col("hour").is_not_null() | epoch.is_not_null(),
    )
