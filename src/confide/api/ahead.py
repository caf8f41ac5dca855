"""Reading a simulation's files while the program is still importing torch and SciPy, which takes about as long."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from confide import forks
from confide.errors import ConfideError
from confide.study import load_study

if TYPE_CHECKING:
    from confide.api.sites import Sites


@contextmanager
def reading_ahead(
    path: Path, sources: Sequence[str], site_column: str | None
) -> Iterator[Callable[[], "Sites"]]:
    """Yields a function that waits for the sites. Where they were not read ahead, it gives the sources back."""
    # Polars' threads would not survive the fork, and a study from a pipe can be read only once.
    possible = forks.AVAILABLE and "polars" not in sys.modules and sources and path.is_file()
    study = load_study(path) if possible else None
    # Arrays stay on disk, and would come back as copies.
    if not study or study.array_features or study.vertical:
        yield lambda: sources
        return

    def read(pipe: Connection) -> None:
        from confide.api.sites import load_sites

        try:
            pipe.send(load_sites(study, sources, site_column))
        except ConfideError as error:
            pipe.send(error)

    def wait() -> "Sites":
        try:
            loaded = pipe.recv()
        except EOFError:
            return sources
        if isinstance(loaded, ConfideError):
            raise loaded
        return dict(loaded)

    with forks.forked(read) as pipe:
        yield wait
