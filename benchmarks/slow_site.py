"""`slow_site.py FACTOR COMMAND...` runs `confide COMMAND` as if computing an answer took FACTOR times its CPU time."""

import sys
import time

from confide.cli import main
from confide.kernel.query import Query
from confide.learning.federating.local_training import LocalTraining


def slowed(answer, factor):
    def waiting(*arguments):
        wall, cpu = time.perf_counter(), time.thread_time()
        values = answer(*arguments)
        time.sleep(max(0, wall + factor * (time.thread_time() - cpu) - time.perf_counter()))
        return values

    return waiting


if __name__ == "__main__":
    for kind in (Query, LocalTraining):
        kind.answer = slowed(kind.answer, float(sys.argv[1]))
    sys.exit(main(sys.argv[2:]))
