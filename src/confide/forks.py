"""Work done in a copy of this process, which starts at once and with everything in place."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe

# Windows cannot fork, and the system libraries of macOS do not survive it.
AVAILABLE = sys.platform == "linux"


@contextmanager
def forked(work: Callable[[Connection], object]) -> Iterator[Connection]:
    """Run `work` on the other end of the pipe, until the block ends. If it fails, the pipe closes.

    Threads are not copied, so `work` must need no pool that this process has started, such as Polars'.
    """
    ours, theirs = Pipe()
    if not (child := os.fork()):
        try:
            ours.close()
            work(theirs)
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours:
            yield ours
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
