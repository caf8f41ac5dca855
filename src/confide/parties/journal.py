"""The lead's journal: the run's keys and everything that came back, in order. Resuming is replaying it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast
from zlib import crc32

from confide.errors import ConfideError
from confide.parties.storage import open_database
from confide.values import pack, unpack

T = TypeVar("T")
_TABLES = "CREATE TABLE entries (number INTEGER PRIMARY KEY, entry BLOB NOT NULL, checksum INTEGER NOT NULL)"
_MEND = "If the disk is full, free some space. Otherwise start again with --restart, under new approvals."


class Journal:
    """Without a path nothing is kept, as in a simulation."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._database = open_database(path, version=1, tables=_TABLES, mend=_MEND)
        self._position = 0

    @property
    def resumes(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM entries LIMIT 1").fetchone())

    def once(self, happen: Callable[[], T]) -> T:
        """The next entry if there is one. Otherwise `happen()`, written down before it is returned."""
        if self._path is None:
            return happen()
        self._position += 1
        query = "SELECT entry, checksum FROM entries WHERE number = ?"
        if row := self._database.execute(query, (self._position,)).fetchone():
            entry = row["entry"]
            if not isinstance(entry, bytes) or row["checksum"] != crc32(entry, self._position):
                raise ConfideError(f"{self._path}: entry {self._position} is damaged. {_MEND}")
        else:
            entry = pack(happen())
            written = self._position, entry, crc32(entry, self._position)
            self._database.execute("INSERT INTO entries VALUES (?, ?, ?)", written)
        return cast(T, unpack(entry))

    def close(self) -> None:
        self._database.close()

    def destroy(self) -> None:
        """Drop the keys with it, so that this run can never go on."""
        self.close()
        if self._path:
            forget(self._path)


def forget(path: Path) -> None:
    """Delete a journal, whole or damaged. SQLite's files beside it may hold the run's keys too."""
    for ending in ("-wal", "-shm", ""):
        Path(f"{path}{ending}").unlink(missing_ok=True)
