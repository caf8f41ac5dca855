"""A synthetic cohort: daily features and DASS-21 forms of people who do not exist.

A hidden daily state moves the features. A scale's severity follows the person's usual level of that state,
and its trend over the five days up to the form. A rise and a fall have the same mean and spread, so only a model
that reads the days in order can see the trend. Nothing here is a finding about people.
"""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confide.study.instruments import INSTRUMENTS

_FIRST_DAY = date(2024, 1, 1)
_TREND = np.arange(-2, 3) / np.sqrt(10)
_DAYS_BETWEEN_FORMS = (4, 7)
# Shares of a severity's variance. The rest is noise that no feature shows.
_LEVEL_SHARE, _TREND_SHARE = 0.15, 0.45
_LOST_DAYS, _LOST_SENSORS = 0.03, 0.02
_ITEM_STEPS = (0.35, 1.3, 2.1)


class _Daily(NamedTuple):
    """`loading` is how far a unit of the hidden state moves the feature, in units of `spread`."""

    usual: float
    spread: float
    loading: float
    decimals: int = 0


_SENSORS = {
    "calls": {
        "calls_in": _Daily(4, 1.5, 0),
        "calls_out": _Daily(4, 1.5, -0.5),
        "calls_missed": _Daily(2, 1, 0.4),
        "call_minutes": _Daily(30, 10, -0.3),
        "call_contacts": _Daily(4, 1.2, 0),
    },
    "messages": {
        "messages_in": _Daily(15, 5, 0),
        "messages_out": _Daily(12, 4, -0.4),
        "message_contacts": _Daily(5, 1.5, 0),
    },
    "apps": {
        "app_minutes": _Daily(240, 60, 0.5),
        "app_sessions": _Daily(80, 20, 0),
        "apps_used": _Daily(18, 4, 0),
        "social_minutes": _Daily(70, 20, 0),
        "entertainment_minutes": _Daily(60, 18, 0.4),
    },
    "meals": {"meals": _Daily(3, 0.8, -0.3), "first_meal": _Daily(9, 1.2, 0, 1)},
    "sleep": {
        "sleep_minutes": _Daily(430, 50, -0.6),
        "sleep_periods": _Daily(2, 0.6, 0),
        "bedtime": _Daily(-0.5, 1, 0.5, 1),
        "wake_time": _Daily(7.5, 1, 0, 1),
    },
    "steps": {
        "steps_night": _Daily(150, 50, 0),
        "steps_morning": _Daily(2200, 700, -0.4),
        "steps_afternoon": _Daily(3000, 900, 0),
        "steps_evening": _Daily(2000, 600, -0.3),
        "active_hours": _Daily(8, 2, -0.4),
    },
    "gps": {"location_variance": _Daily(-9, 1.5, -0.5, 2), "places": _Daily(4, 1.2, -0.4)},
}


def sensing_cohort(
    people: int, days: int, *, sites: int, seed: int, trend: bool = True, shared: bool = True
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The daily table and the forms. Without `shared`, each scale has a hidden state of its own."""
    random, scales = np.random.default_rng(seed), INSTRUMENTS["dass21"]
    causes = 1 if shared else len(scales)
    levels, swings = random.normal(size=(causes, people, 1)), random.normal(size=(causes, people, days))
    names = pl.select(pl.format("synthetic-{}", pl.int_range(1, people + 1))).to_series()

    def keys(person: NDArray[np.intp], day: NDArray[np.intp]) -> pl.DataFrame:
        return pl.DataFrame({"person": names.gather(person), "date": np.datetime64(_FIRST_DAY) + day})

    daily = keys(*np.divmod(np.arange(people * days), days)).hstack(_features(0.6 * levels + swings, random))
    gaps = random.integers(*_DAYS_BETWEEN_FORMS, (people, days // min(_DAYS_BETWEEN_FORMS)), endpoint=True)
    person, turn = np.nonzero(gaps.cumsum(axis=1) < days)
    day = gaps.cumsum(axis=1)[person, turn]
    change = swings[:, person[:, None], day[:, None] + np.arange(1 - len(_TREND), 1)] @ _TREND
    trend_share = _TREND_SHARE * trend
    signal = np.sqrt(_LEVEL_SHARE) * levels[:, person, 0] + np.sqrt(trend_share) * change
    answers = np.empty((21, len(person)), np.int64)
    for place, scale in enumerate(scales.values()):
        severity = signal[place % causes] + random.normal(
            0, np.sqrt(1 - _LEVEL_SHARE - trend_share), len(person)
        )
        for item in scale.scored:
            answers[item - 1] = np.searchsorted(
                _ITEM_STEPS, 0.8 * severity + random.normal(0, 0.6, len(person))
            )
    forms = keys(person, day).with_columns(
        pl.format("synthetic site {}", pl.Series(person % sites + 1)).alias("site"),
        *(pl.Series(f"dass_{item}", values) for item, values in enumerate(answers, start=1)),
    )
    return daily.filter(random.random(len(daily)) >= _LOST_DAYS), forms


def _features(states: NDArray[np.float64], random: np.random.Generator) -> pl.DataFrame:
    causes, people, days = states.shape
    columns: list[pl.Series] = []
    for features in _SENSORS.values():
        lost = random.random((people, days)) < _LOST_SENSORS
        for name, daily in features.items():
            own = 0.6 * random.normal(size=(people, 1)) + 0.7 * random.normal(size=(people, days))
            values = daily.usual + daily.spread * (own + daily.loading * states[len(columns) % causes])
            values = (values if daily.decimals else values.clip(min=0)).round(daily.decimals)
            column = pl.Series(name, np.where(lost, np.nan, values).ravel(), nan_to_null=True)
            columns.append(column if daily.decimals else column.cast(pl.Int64))
    return pl.DataFrame(columns).with_columns(steps=pl.reduce(pl.Series.__add__, pl.col("^steps_.*$")))
