"""The lead's journal: the run's keys and everything that came back, in order. Resuming is replaying it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

from confide.errors import ConfideError
from confide.kernel.storage import Database
from confide.values import pack, unpack
from confide.version import VERSION
from confide.vocabulary import argument

T = TypeVar("T")
_FORMAT = 2
_TABLES = "CREATE TABLE entries (number INTEGER PRIMARY KEY, entry BLOB NOT NULL, checksum INTEGER NOT NULL)"


class Journal:
    """`version` is that of the Confide that began it. Without a path nothing is kept, as in a simulation."""

    def __init__(self, path: Path | None = None) -> None:
        mend = f"Start again with {argument('restart')}, under new approvals."
        self._database, self._position = Database(path, mend=mend), 0
        try:
            with self._database.transaction():
                if not (found := self._database.format(_FORMAT)):
                    self._database.define(_TABLES, _FORMAT)
                self.version: str = "0.1.0" if found == 1 else self._entry(0, lambda: VERSION)
        except ConfideError:
            self.close()
            raise

    @property
    def resumes(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM entries WHERE number > 0 LIMIT 1"))

    def once(self, happen: Callable[[], T]) -> T:
        """The next entry if there is one. Otherwise `happen()`, written down before it is returned."""
        if self._database.path is None:
            return happen()
        self._position += 1
        return cast(T, self._entry(self._position, happen))

    def close(self) -> None:
        self._database.close()

    def destroy(self) -> None:
        """Drop the keys with it, so that this run can never go on."""
        self.close()
        if self._database.path:
            forget(self._database.path)

    def _entry(self, number: int, happen: Callable[[], Any]) -> Any:
        query = "SELECT entry, checksum FROM entries WHERE number = ?"
        for entry, checksum in self._database.execute(query, number):
            if not isinstance(entry, bytes) or checksum != crc32(entry, number):
                raise self._database.damaged(f"entry {number} is damaged")
            return unpack(entry)
        entry = pack(happen())
        self._database.execute("INSERT INTO entries VALUES (?, ?, ?)", number, entry, crc32(entry, number))
        return unpack(entry)


def open_journal(path: Path, announce: Callable[[str], None]) -> Journal:
    """The run's journal. One that another version began could replay differently, so it lapses."""
    journal = Journal(path)
    if journal.version == VERSION:
        return journal
    announce(
        f"The run that Confide {journal.version} left unfinished has lapsed. What it released stays charged at the "
        "sites, and the rest of its budget is free again. A new run needs new approvals."
    )
    journal.destroy()
    return Journal(path)


def forget(path: Path) -> None:
    """Delete a journal, whole or damaged. SQLite's files beside it may hold the run's keys too."""
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
