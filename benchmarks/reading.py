"""Reading and checking a site's table, beside Polars reading it alone.

    python benchmarks/reading.py DATA [ROWS]

The table is synthetic: an identifier, nine PHQ-9 items, 25 measurements, ten numbered and five worded
categories, with blanks. Six real NHANES cycles under DATA/nhanes are timed too.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from measuring import EXAMPLES, say

from confide.data.loading import load_records
from confide.study import load_study, parse_study

ITEMS = [f"phq{at}" for at in range(9)]
MEASUREMENTS = [f"measure{at}" for at in range(25)]
CODES = [f"code{at}" for at in range(10)]
WORDED = [f"word{at}" for at in range(5)]
WORDS = ["Never", "Former", "Current"]
STUDY = {
    "name": "reading",
    "data": {"patient": "id"},
    "outcomes": {"depression": {"instrument": "phq9", "items": ITEMS, "missing": [7, 9]}},
    "features": {name: {"range": [10, 90], "missing": [999]} for name in MEASUREMENTS}
    | {name: {"levels": [1, 2, 3, 4]} for name in CODES}
    | {name: {"levels": WORDS} for name in WORDED},
    "privacy": {"epsilon": 1},
}


def synthetic(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    columns = {name: random.integers(0, 4, rows) for name in ITEMS}
    columns |= {name: random.normal(50, 15, rows).round(2) for name in MEASUREMENTS}
    columns |= {name: random.integers(1, 5, rows) for name in CODES}
    columns |= {name: pl.Series(WORDS).gather(random.integers(0, 3, rows)) for name in WORDED}
    blanked = (pl.when(pl.Series(random.random(rows) > 0.05)).then(name) for name in columns)
    return pl.DataFrame(columns).select(pl.format("P{}", pl.int_range(rows)).alias("id"), *blanked)


def in_turn(*jobs: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each job's median seconds. They take turns, so that a busy machine slows them alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, taken in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return list(map(median, seconds))


def main(data: Path, rows: int = 1_000_000) -> None:
    load = partial(load_records, parse_study(STUDY))
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        synthetic(rows).write_csv(large)
        synthetic(rows // 10).write_csv(small)
        bare, ours, tenth = in_turn(partial(pl.read_csv, large), partial(load, large), partial(load, small))
    nhanes = load_study(EXAMPLES / "nhanes.toml")
    sites = [data / "nhanes" / str(year) for year in range(2005, 2016, 2)]
    (seconds,) = in_turn(lambda: [load_records(nhanes, site) for site in sites])
    say(
        f"On {rows:,} synthetic rows by 50 columns, polars.read_csv takes {bare:.2f} s and Confide {ours:.2f} s: "
        f"{ours / bare:.2f} times the bare reader, and {ours / tenth:.1f} times as long as a tenth of the rows. "
        f"Reading six NHANES sites takes {seconds:.2f} s."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
