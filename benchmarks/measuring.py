"""What the benchmarks share: the examples, printing Markdown, and timing a whole process. Linux or macOS."""

import statistics
import subprocess
import sys
import textwrap
import time
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import psutil

EXAMPLES = Path(__file__).parents[1] / "examples"
CONFIDE = Path(sys.executable).with_name("confide")
# A child's peak memory starts from its parent's, so a bare interpreter stands between.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, used.ru_utime + used.ru_stime, megabytes, file=file)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    printed: str = ""


def process(*command: object, repeats: int = 1, env: Mapping[str, str] | None = None) -> Cost:
    """The median times and the peak memory of a whole process, and what it last printed."""
    runs = []
    for _ in range(repeats):
        with NamedTemporaryFile("r") as figures:
            words = [sys.executable, "-I", "-S", "-c", STOPWATCH, figures.name, *map(str, command)]
            child = subprocess.run(words, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
            if child.returncode:
                raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{child.stderr}")
            runs.append(map(float, figures.read().split()))
    seconds, cpu_seconds, megabytes = zip(*runs, strict=True)
    return Cost(statistics.median(seconds), statistics.median(cpu_seconds), max(megabytes), child.stdout)


def megabytes_in_all(*command: object) -> float:
    """The peak of a process and its children together, with shared pages counted once. Linux only.

    Watching slows the command, so this run is not timed.
    """
    peak, child = 0, psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (child, *child.children())))
        time.sleep(0.02)
    if child.returncode:
        raise RuntimeError(f"{command} failed")
    return peak / 2**20


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("A party never answered.")
        time.sleep(0.02)


def example(name: str, **tables: object) -> dict:
    """An example study's document, with some tables replaced."""
    return tomllib.loads((EXAMPLES / f"{name}.toml").read_text()) | tables


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def show(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def say(paragraph: str) -> None:
    print(f"\n{textwrap.fill(paragraph, 120, break_on_hyphens=False)}", flush=True)


def spread(values: Iterable[float], digits: int = 3) -> str:
    numbers = list(map(float, values))
    return f"{statistics.mean(numbers):.{digits}f} ± {statistics.stdev(numbers):.{digits}f}"


def grown(values: Iterable[float], digits: int) -> str:
    """A figure at each size, from the smallest."""
    return " → ".join(f"{value:,.{digits}f}" for value in values)
