"""Calls, messages and app use. Contacts and apps are only counted."""

import polars as pl

from confide.data.sensing.log import KEY, Log, without_overlap
from confide.data.tables.cells import Key

# The numbers are Android's.
_IN, _OUT, _MISSED = 1.0, 2.0, 3.0
_DIRECTIONS: dict[Key, float] = {
    **dict.fromkeys(("in", "incoming", "received", _IN), _IN),
    **dict.fromkeys(("out", "outgoing", "sent", _OUT), _OUT),
}
_UNANSWERED: dict[Key, float] = dict.fromkeys(("missed", "rejected", _MISSED), _MISSED)


def read_calls(log: Log) -> pl.DataFrame:
    return log.spans(direction=log.directions(_DIRECTIONS | _UNANSWERED), contact=log.words("contact"))


def calls_by_day(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.group_by(KEY).agg(
        *_counts(calls_in=_IN, calls_out=_OUT, calls_missed=_MISSED),
        (pl.col("seconds").filter(pl.col("direction").ne_missing(_MISSED)).sum() / 60).alias("call_minutes"),
        *_distinct(calls, "contact", "call_contacts"),
    )


def read_messages(log: Log) -> pl.DataFrame:
    return log.events(direction=log.directions(_DIRECTIONS), contact=log.words("contact"))


def messages_by_day(messages: pl.DataFrame) -> pl.DataFrame:
    return messages.group_by(KEY).agg(
        *_counts(messages_in=_IN, messages_out=_OUT), *_distinct(messages, "contact", "message_contacts")
    )


def read_apps(log: Log) -> pl.DataFrame:
    return log.spans(app=log.words("app"), category=log.words("category"))


def apps_by_day(sessions: pl.DataFrame) -> pl.DataFrame:
    categories = ("social", "entertainment") if "category" in sessions else ()
    minutes = pl.col("minutes")
    return (
        without_overlap(sessions.unique(maintain_order=True))
        .group_by(KEY)
        .agg(
            minutes.sum().alias("app_minutes"),
            pl.len().alias("app_sessions"),
            *_distinct(sessions, "app", "apps_used"),
            *(
                _if_logged("category", minutes.filter(pl.col("category").str.contains(word)).sum()).alias(
                    f"{word}_minutes"
                )
                for word in categories
            ),
        )
    )


def _counts(**directions: float) -> list[pl.Expr]:
    return [(pl.col("direction") == code).sum().alias(name) for name, code in directions.items()]


def _distinct(rows: pl.DataFrame, column: str, name: str) -> list[pl.Expr]:
    distinct = pl.col(column).filter(pl.col(column) != "").n_unique()
    return [_if_logged(column, distinct).alias(name)] if column in rows else []


def _if_logged(column: str, value: pl.Expr) -> pl.Expr:
    """`value`, or missing (not 0) for a person whose own files lack the column."""
    return pl.when(pl.col(column).is_not_null().any()).then(value)
