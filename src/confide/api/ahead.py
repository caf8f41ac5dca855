"""Reading a simulation's files while the program is still importing torch and SciPy, which takes about as long."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from confide import forks
from confide.study import load_study

if TYPE_CHECKING:
    from confide.api.sites import Sites


@contextmanager
def reading_ahead(
    path: Path, sources: Sequence[str], site_column: str | None
) -> Iterator[Callable[[], "Sites"]]:
    """Yields a function that waits for the sites. Where they were not read ahead, it gives the sources back."""
    # Polars' threads would not survive the fork. A pipe can be read only once.
    on_disk = sources and all(each.is_file() or each.is_dir() for each in (path, *map(Path, sources)))
    study = load_study(path) if on_disk and forks.possible() and "polars" not in sys.modules else None
    # Arrays stay on disk, and would come back as copies.
    if not study or study.array_features or study.linked_sites:
        yield lambda: sources
        return

    def read(pipe: Connection) -> None:
        from confide.api.sites import load_sites

        pipe.send(load_sites(study, sources, site_column))

    def wait() -> "Sites":
        try:
            return dict(pipe.recv())
        except EOFError:
            # The simulation meets the same fault, and reports it in its turn.
            return sources

    with forks.forked(read) as pipe:
        yield wait
