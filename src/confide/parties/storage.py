"""The databases of the parties: private, versioned, and on disk before a write returns."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confide.errors import ConfideError


class _Database(sqlite3.Connection):
    """Damage, or a full disk, can show at any statement."""

    path: Path | None
    mend: str

    def execute(self, statement: str, parameters: Any = (), /) -> sqlite3.Cursor:
        try:
            return super().execute(statement, parameters)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise ConfideError(f"{self.path}: cannot be used ({error}). {self.mend}") from None


def open_database(
    path: Path | None, *, version: int, tables: str, mend: str = "Free some disk space, or restore it."
) -> sqlite3.Connection:
    """Open or create the file. Without a path the database lives in memory, for a simulation."""
    # Closing any other descriptor of an open database would drop this process's locks on it.
    if path and not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
    try:
        database = sqlite3.connect(
            path or ":memory:", isolation_level=None, timeout=60, check_same_thread=False, factory=_Database
        )
    except sqlite3.DatabaseError:
        raise ConfideError(f"{path}: cannot be opened. Check that it is a file, and is yours.") from None
    database.row_factory, database.path, database.mend = sqlite3.Row, path, mend
    try:
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            database.execute(f"PRAGMA {setting}")
        with transaction(database):
            found = database.execute("PRAGMA user_version").fetchone()[0]
            if found not in (0, version):
                raise ConfideError(f"{path}: stored in format {found}. Upgrade Confide to open it.")
            if found == 0:
                for table in tables.split(";"):
                    database.execute(table)
                database.execute(f"PRAGMA user_version = {version}")
    except ConfideError:
        database.close()
        raise
    return database


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """All or nothing, and no other process writes in between. An inner one joins the outer."""
    if database.in_transaction:
        yield
        return
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield
