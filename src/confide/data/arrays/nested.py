"""Events in a JSON export, however deep they lie, as one table."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from confide.data.tables import limits
from confide.data.tables.files import file_bytes
from confide.data.tables.problems import shown
from confide.data.tables.table import Column, Table, WantedColumns, row_numbers
from confide.errors import ConfideError
from confide.kernel.patients.identifiers import canonical_form
from confide.study.codes import fold

# Parsed JSON takes about ten times its size in memory.
MAX_BYTES = 500_000_000


def read_events(
    path: Path,
    request: WantedColumns,
    is_event: Callable[[Collection[str]], bool],
    column: str,
    sessions: Collection[str],
) -> Table:
    """A row for each object whose keys pass `is_event`.

    With `sessions`, which are in canonical form, only the events of those. An event's session is a key above
    it, or the value under the key `column` in it or above it. The table gives it under that name.
    """
    fields = cache(lambda keys: [key for key in keys if request.wants(key)] if is_event(keys) else None)
    events: list[dict[str, str | None]] = []
    seen: Counter[str] = Counter()
    root, words = _parsed(path, column)
    spellings = set(words.filter(canonical_form(words).is_in(list(sessions))))
    pending: list[tuple[Any, Any, str | None]] = [(None, root, None)]
    while pending:
        key, node, session = pending.pop()
        named = isinstance(node, dict) and column in node
        session = _text(node[column]) if named else session
        if isinstance(node, dict) and (wanted := fields(tuple(node))) is not None:
            if not sessions or session is not None:
                events.append({fold(name): _text(node[name]) for name in wanted} | {column: session})
            continue
        if key in spellings:
            if not named and session in spellings and session != key:
                raise ConfideError(
                    f"{path}: the session {shown(key)} is a key inside the session {shown(session)}, so its "
                    "events cannot be told. Give each session a name that nothing else in the file has."
                )
            seen[key] += 1
            session = session if named else key
        inner = node.items() if isinstance(node, dict) else ((None, value) for value in node)
        pending += reversed([(own, value, session) for own, value in inner if isinstance(value, dict | list)])
    for key, times in seen.most_common(1):
        if times > 1:
            raise ConfideError(
                f"{path}: the session {shown(key)} is a key in {times:,} places, so its events cannot be told. "
                "Give each session a name that nothing else in the file has."
            )
    limits.check_shape(str(path), len(events), 1)
    frame, rows = pl.DataFrame(events, infer_schema_length=None), row_numbers(1, len(events))
    columns = (Column(own.name, own.cast(pl.String), f"{path} (a row is an event)", rows) for own in frame)
    return Table(str(path), tuple(columns), tuple(frame.columns))


def _text(value: Any) -> str | None:
    return None if value is None else "a list or table" if isinstance(value, dict | list) else str(value)


def _parsed(path: Path, column: str) -> tuple[list[Any], pl.Series]:
    """The file's content, and every word in it that may name a session."""
    words: set[str | None] = set()

    def noted(node: dict[str, Any]) -> dict[str, Any]:
        words.update(node, [_text(node.get(column))])
        return node

    data = file_bytes(path)
    if len(data) > MAX_BYTES:
        raise ConfideError(f"{path}: larger than the limit of 500 MB for JSON. Split it, or export a table.")
    try:
        return [json.loads(data, object_hook=noted)], pl.Series(list(words - {None}), dtype=pl.String)
    except (ValueError, RecursionError) as error:
        raise ConfideError(f"{path}: not valid JSON ({error}). Export it again.") from None
