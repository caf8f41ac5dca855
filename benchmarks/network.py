"""A real consortium on loopback with TLS, beside stock Flower.

    python benchmarks/network.py DATA [NAME...]

DATA holds nhanes/, with a folder for each site. Only `nhanes` reads it: the other measurements use synthetic records.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil
import tomli_w
from measuring import EXAMPLES, header, show, until
from stock_flower import empty_rounds

import confide
from confide.api.loopback import Loopback
from confide.federation.watcher import Watcher
from confide.kernel.sealing.sums import SealedSum

NHANES_STUDY = EXAMPLES / "nhanes.toml"
FEATURES = [f"x{number}" for number in range(20)]
Rows = Iterator[tuple[str, str, str]]


def synthetic_table(seed: int, patients: int = 1000) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    values = random.uniform(size=(patients, len(FEATURES)))
    ill = values[:, :4].mean(axis=1) + random.normal(0, 0.1, patients) > 0.6
    return (
        pl.DataFrame(values.round(3), FEATURES, orient="row")
        .with_columns(ill=ill.astype(int))
        .with_row_index("id")
    )


def write_study(folder: Path, rounds: int, **model: object) -> Path:
    document = {
        "data": {"patient": "id"},
        "outcomes": {"ill": {"column": "ill", "positive": [1]}},
        "features": {name: {"range": [0, 1]} for name in FEATURES},
        "privacy": {"epsilon": 3.0},
        "model": model,
        "training": {"rounds": rounds},
    }
    (folder / "study.toml").write_text(tomli_w.dumps(document))
    return folder / "study.toml"


@contextmanager
def serving(folder: Path, sites: int | dict[str, Path], patient: str = "id") -> Iterator[Loopback]:
    if isinstance(sites, int):
        sites = {f"site{number}": folder / f"{number}.csv" for number in range(sites)}
        for seed, path in enumerate(sites.values()):
            synthetic_table(seed).write_csv(path)
    with Loopback(folder, sites, patient=patient) as consortium:
        consortium.start()
        until(lambda: all("Connected" in consortium.log_of(name).read_text() for name in sites))
        yield consortium


class Rounds(Watcher):
    """When each round ended, and the hub's resident memory then, in MB."""

    def __init__(self, consortium: Loopback, study: Path) -> None:
        self.ends, self.memory = [], []
        self._hub = psutil.Process(consortium.processes["hub"].pid)
        consortium.approve(study)
        self.start = time.perf_counter()
        with patch.dict("os.environ", no_proxy="127.0.0.1"):
            self.result = confide.run(
                study, out=study.parent / "out", home=consortium.lead.home.path, watcher=self
            )
        self.median = statistics.median(after - before for before, after in pairwise(self.ends))

    def round_finished(self, figures: dict, rounds: int) -> None:
        self.ends.append(time.perf_counter())
        self.memory.append(self._hub.memory_info().rss / 2**20)


def round_time(folder: Path, data: Path) -> Rows:
    with serving(folder, 3) as consortium:
        ours = Rounds(consortium, write_study(folder, 50)).median
    stock = statistics.median(empty_rounds(folder / "stock", sites=3, rounds=5))
    yield "A round at three sites: sealed training and validation (median)", f"{ours:.3f} s", "0.4 s or less"
    yield "Stock Flower's empty round at three sites (median)", f"{stock:.2f} s", ""
    yield "Times as fast as stock", f"{stock / ours:.0f}", "15 or more"


def nhanes(folder: Path, data: Path) -> Rows:
    sites = {path.name: path for path in sorted((data / "nhanes").iterdir()) if path.is_dir()}
    with serving(folder, dict(list(sites.items())[:6]), patient="SEQN") as consortium:
        consortium.approve(NHANES_STUDY)
        start = time.perf_counter()
        consortium.run(NHANES_STUDY, folder / "out")
        seconds, count = time.perf_counter() - start, len(consortium.stewards)
    yield (
        f"NHANES at {count} sites, from `confide run` until all have the report",
        f"{seconds:.1f} s",
        "under 20 s",
    )


def idle(folder: Path, data: Path) -> Rows:
    def share_of_a_core() -> str:
        site.cpu_percent()
        time.sleep(30)
        return f"{site.cpu_percent():.2f}% of a core"

    with serving(folder, 3) as consortium:
        site = psutil.Process(consortium.processes["site0"].pid)
        yield "An idle site, over 30 s", share_of_a_core(), "under 2%"
        consortium.launch("lead", "run", write_study(folder, 5), "--out", folder / "out")
        until(consortium.stewards["site0"].ledger.approvals)
        yield "A site whose steward has yet to approve, over 30 s", share_of_a_core(), "under 2%"


def memory(folder: Path, data: Path) -> Rows:
    with serving(folder, 3) as consortium:
        used = Rounds(consortium, write_study(folder, 1000)).memory
    yield (
        "The hub's memory after rounds 10, 100, 500 and 1,000",
        ", ".join(f"{used[n - 1]:.1f}" for n in (10, 100, 500, 1000)) + " MB",
        "flat",
    )


def large_model(folder: Path, data: Path) -> Rows:
    with serving(folder, 3) as consortium:
        rounds = Rounds(consortium, write_study(folder, 3, hidden=[1410, 1410]))
    values = len(rounds.result.predictor.weights)
    yield (
        f"A round with a model of {values:,} values",
        f"{rounds.median:.1f} s; the hub holds {max(rounds.memory):.0f} MB",
        "works",
    )


def twenty_sites(folder: Path, data: Path) -> Rows:
    with serving(folder, 20) as consortium:
        rounds = Rounds(consortium, write_study(folder, 10))
    yield "A round with 20 site processes (median)", f"{rounds.median:.2f} s", "works"


def recovery(folder: Path, data: Path) -> Rows:
    with serving(folder, 3) as consortium:
        study, ledger = write_study(folder, 1000), consortium.stewards["site1"].ledger
        consortium.approve(study)
        run = ("lead", "run", study, "--out", folder / "out")
        consortium.launch(*run)
        for party, name in (("a site", "site0"), ("the hub", "hub"), ("the lead", "lead")):
            until(lambda: ledger.releases(1).total() > 20)
            consortium.kill(name)
            time.sleep(3)
            stalled, start = ledger.releases(1).total(), time.perf_counter()
            consortium.launch(*run) if name == "lead" else consortium.start(name)
            until(lambda stalled=stalled: ledger.releases(1).total() > stalled)
            yield (
                f"From restarting {party} after kill -9 to the run's next release",
                f"{time.perf_counter() - start:.1f} s",
                "5 s or less",
            )


def simulation(folder: Path, data: Path) -> Rows:
    """Every total is compared with the plain sum of what the sites sealed."""
    seal, open_, mask = SealedSum.seal, SealedSum.open, SealedSum._mask
    plain, exact, masking = {}, [], []

    def sealing(self, values, site):
        plain[self.request] = plain.get(self.request, 0) + np.rint(values / self.grid.step).astype(np.int64)
        return seal(self, values, site)

    def opening(self, blocks):
        total = open_(self, blocks)
        exact.append(np.array_equal(total, plain.pop(self.request) * self.grid.step))
        return total

    def timed_mask(*given):
        start = time.process_time()
        mask(*given)
        masking.append(time.process_time() - start)

    study = write_study(folder, 5)
    confide.simulate(study, [synthetic_table(seed, 100) for seed in range(3)])
    with patch.multiple(SealedSum, seal=sealing, open=opening, _mask=timed_mask):
        for sites in (25, 50, 100, 200):
            tables = [synthetic_table(seed, 100) for seed in range(sites)]
            exact.clear(), masking.clear()
            start = time.process_time()
            confide.simulate(study, tables)
            seconds = time.process_time() - start
            yield (
                f"A simulation of {sites} sites",
                f"{seconds:.1f} s of CPU, or {1000 * (seconds - sum(masking)) / sites:.0f} ms a site without masks; "
                f"{sum(exact)} of {len(exact)} sums exact",
                "exact, and linear",
            )


MEASUREMENTS = {
    "round": round_time,
    "nhanes": nhanes,
    "idle": idle,
    "memory": memory,
    "large-model": large_model,
    "twenty-sites": twenty_sites,
    "recovery": recovery,
    "simulation": simulation,
}


def main(data: Path, names: list[str]) -> None:
    header("Measurement", "Result", "Target")
    for name in names or MEASUREMENTS:
        with TemporaryDirectory(prefix="confide-benchmark-") as folder:
            for row in MEASUREMENTS[name](Path(folder), data):
                show(*row)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
