"""The log as a hash chain. An entry's hash covers the one before, and names its attachments by their hashes."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from confide.kernel.storage import Database

LOG_TABLE = """CREATE TABLE log (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, action TEXT NOT NULL, approval INTEGER, phase TEXT,
    details TEXT NOT NULL, hash TEXT NOT NULL)"""
ATTACHMENTS_TABLE = "CREATE TABLE attachments (hash TEXT PRIMARY KEY, content BLOB NOT NULL)"


class Entry(NamedTuple):
    """`details` is JSON. The log can be exported, so whatever concerns a patient is in an attachment."""

    number: int
    time: str
    action: str
    approval: int | None
    phase: str | None
    details: str
    hash: str = ""

    def hash_after(self, previous: "Entry") -> str:
        return hashlib.sha256(json.dumps([previous.hash, *self[:-1]], default=repr).encode()).hexdigest()


# What comes before the first entry.
ORIGIN = Entry(0, datetime.fromtimestamp(0, UTC).isoformat(), "", None, None, "{}")


class Chain:
    def __init__(self, database: Database) -> None:
        self._database = database

    def unverified(self, first: int = 0) -> list[Entry]:
        query = f"SELECT {', '.join(Entry._fields)} FROM log WHERE number >= ? ORDER BY number"
        return [Entry(*row) for row in self._database.execute(query, first)]

    def after(self, last: Entry) -> Iterator[Entry]:
        """The entries that follow `last`, each verified. A broken link raises Damaged."""
        entries = self.unverified(last.number)
        if last != ORIGIN and (not entries or entries.pop(0) != last):
            raise self._database.damaged(f"entry {last.number} of the log was edited or removed")
        for entry in entries:
            if entry.hash != entry.hash_after(last):
                raise self._database.damaged(f"entry {last.number + 1} of the log was edited or removed")
            yield (last := entry)

    def append(
        self, last: Entry, action: str, approval: int | None, phase: str | None, details: dict[str, Any]
    ) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        entry = Entry(last.number + 1, now, action, approval, phase, json.dumps(details, sort_keys=True))
        self._database.execute(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?)", *entry[:-1], entry.hash_after(last)
        )

    def attach(self, content: bytes) -> str:
        """Store `content`, and return the name under which an entry refers to it."""
        name = hashlib.sha256(content).hexdigest()
        self._database.execute("INSERT OR REPLACE INTO attachments VALUES (?, ?)", name, content)
        return name

    def attachment(self, name: str) -> bytes:
        for (content,) in self._database.execute("SELECT content FROM attachments WHERE hash = ?", name):
            if isinstance(content, bytes) and hashlib.sha256(content).hexdigest() == name:
                return content
        raise self._database.damaged("an attachment of the log was edited or removed")
