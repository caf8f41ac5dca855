"""Sleep, steps and meals."""

import polars as pl

from confide.data.sensing.log import KEY, Log, without_overlap

_QUARTERS = ("night", "morning", "afternoon", "evening")
_STEPS_IN_AN_ACTIVE_HOUR = 250
_MOST_STEPS = 200_000
# Entries closer than this are the dishes of one meal.
_MINUTES_BETWEEN_MEALS = 30


def _hour(time: str) -> pl.Expr:
    """Hours on the clock since the day's midnight: negative for the evening before."""
    return (pl.col(time) - pl.col("day").cast(pl.Datetime("us"))).dt.total_seconds() / 3600


def read_sleep(log: Log) -> pl.DataFrame:
    return log.spans(exact=True)


def sleep_by_day(entries: pl.DataFrame) -> pl.DataFrame:
    """Entries that touch make one period. Bedtime and waking are those of the day's longest."""
    periods = (
        without_overlap(entries)
        .group_by(*KEY, pl.col("apart").cum_sum().over(KEY), maintain_order=True)
        .agg(pl.col("minutes").sum(), bedtime=_hour("start").first(), wake_time=_hour("local").max())
    )
    return periods.group_by(KEY).agg(
        pl.col("minutes").sum().alias("sleep_minutes"),
        pl.len().alias("sleep_periods"),
        pl.col("bedtime", "wake_time").get(pl.col("minutes").arg_max()),
    )


def read_steps(log: Log) -> pl.DataFrame:
    return log.events(steps=log.numbers("steps", 0, _MOST_STEPS)).drop_nulls("steps")


def steps_by_day(counts: pl.DataFrame) -> pl.DataFrame:
    steps, hour = pl.col("steps"), pl.col("local").dt.hour().alias("hour")
    hours = counts.unique().group_by(*KEY, hour).agg(steps.sum())
    return hours.group_by(KEY).agg(
        steps.sum(),
        *(
            steps.filter(pl.col("hour") // 6 == at).sum().alias(f"steps_{name}")
            for at, name in enumerate(_QUARTERS)
        ),
        active_hours=(steps >= _STEPS_IN_AN_ACTIVE_HOUR).sum(),
    )


def read_meals(log: Log) -> pl.DataFrame:
    return log.events()


def meals_by_day(entries: pl.DataFrame) -> pl.DataFrame:
    gaps = pl.col("utc").sort().diff().dt.total_minutes()
    return entries.group_by(KEY).agg(
        meals=(gaps >= _MINUTES_BETWEEN_MEALS).sum() + 1, first_meal=_hour("local").min()
    )
