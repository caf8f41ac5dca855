"""Work done in a copy of this process, which starts at once and with everything in place."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe


def possible() -> bool:
    """Windows cannot fork, and macOS's libraries do not survive it. A lock that another thread holds would stay
    locked in the copy; that of the progress bar guards only the terminal.
    """
    threads = [thread for thread in threading.enumerate() if not type(thread).__module__.startswith("rich.")]
    return sys.platform == "linux" and len(threads) == 1


@contextmanager
def forked(work: Callable[[Connection], object]) -> Iterator[Connection]:
    """Run `work` on the other end of the pipe, until the block ends. If it fails, the pipe closes.

    Threads are not copied, so `work` must need no pool that this process has started, such as Polars'.
    """
    ours, theirs = Pipe()
    if not (child := os.fork()):
        try:
            ours.close()
            sys.stderr = sys.__stderr__
            work(theirs)
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours:
            yield ours
    finally:
        # Where SIGCHLD is ignored, the system clears a child away by itself.
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
