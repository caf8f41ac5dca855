"""Every example study at three sites, through the CLI, Python and a real consortium, on new synthetic files.

    python benchmarks/examples.py [NAME...] [--full]

A NAME is an example's, `light` or `costly` for a group of them, or one of `cli`, `python` and `network`. Without
--full, deep models train for two rounds, and the costly examples take a larger size that is under ten times the usual,
through Python alone.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import tomli_w
from measuring import CONFIDE, EXAMPLES, Cost, example, grown, header, process, show
from synthetic_files import kind_of, write_sites

import confide
from confide.api.loopback import Loopback
from confide.study import load_study


class Sizes(NamedTuple):
    """People at all sites together. `most` stands for ten times the usual where that would take too long."""

    small: int
    usual: int
    most: int | None = None


SIZES = {
    "table": Sizes(1500, 10_000),
    "freesurfer": Sizes(300, 1000),
    "cohort": Sizes(1500, 10_000),
    "windows": Sizes(90, 300),
    "actigraphy": Sizes(15, 60),
    "keys": Sizes(150, 300),
    "motion": Sizes(150, 300),
    "connectivity": Sizes(60, 300, 600),
    "words": Sizes(60, 3000, 600),
    "transcripts": Sizes(30, 150, 300),
    "text": Sizes(30, 3000, 300),
    "notes": Sizes(30, 3000, 300),
    "tokens": Sizes(15, 3000, 60),
    "mfcc": Sizes(15, 150, 60),
    "spectrogram": Sizes(15, 150, 30),
    "speech": Sizes(15, 150, 30),
    "volume": Sizes(15, 300, 60),
}
DEEP = {"windows", "keys", "motion", "connectivity", "words", "transcripts", "tokens", "mfcc", "volume"}
# The first two are the vertical example's.
SITES = "clinic", "registry", "hospital"
INTERFACES = {
    "cli": ("CLI, s", "Peak MB"),
    "python": ("Python, s", "Times as long"),
    "network": ("Network, s",),
}
SEEDS = itertools.count(step=2)
LIBRARIES = "__main__", "torch", "scipy.stats", "confide.api.simulation", "confide.network.flower.node"


class Job(NamedTuple):
    study: Path
    document: dict
    sites: dict[str, Path]
    model: Path | None


def shortened(name: str, full: bool) -> tuple[dict, str]:
    """The example's document, and how it was changed."""
    document = example(name)
    if math.isinf(document["privacy"]["epsilon"]) and sizes_of(name).small < 100:
        # So few people have too few events for the usual smallest group.
        document["privacy"]["min_group"] = 1
    if "cross_validation" in document:
        # Leaving one out is for small cohorts: the examples allow 60 people.
        folds = 5 if full else 2
        return document | {"cross_validation": {"folds": folds}}, f", {folds} folds"
    if full or kind_of(document) not in DEEP:
        return document, ""
    training = document.setdefault("training", {})
    training["rounds"] = 2
    if training.get("personal") == "all":
        del training["personal"]
        return document, ", 2 rounds, no personal layers"
    return document, ", 2 rounds"


def sizes_of(name: str) -> Sizes:
    # Its forests take every minute as a feature, and 100 synthetic days of each person.
    return Sizes(15, 60, 30) if name == "depresjon-published" else SIZES[kind_of(example(name))]


def job_of(document: dict, folder: Path, people: int, seed: int) -> Job:
    if "vertical" in document:
        sites = dict.fromkeys(document["vertical"]["sites"], *write_sites(document, folder, people, 1, seed))
        sites = {name: Path(shutil.copytree(place, folder / name)) for name, place in sites.items()}
    else:
        sites = dict(zip(SITES, write_sites(document, folder, people, len(SITES), seed), strict=True))
    (study := folder / "study.toml").write_text(tomli_w.dumps(document))
    model = folder / "model" if document.get("task") in ("validate", "transfer") else None
    if model:
        earlier = write_sites(example("nhanes"), folder / "earlier", 3000, len(SITES), seed + 1)
        confide.simulate(EXAMPLES / "nhanes.toml", earlier, out=model)
    confide.fetch(study)
    return Job(study, document, sites, model)


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def apart(work: Callable[..., object], *arguments: object) -> float:
    """Seconds in a new process that has the main libraries loaded, and nothing cached."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(LIBRARIES))
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(timed, work, *arguments).result()


def through_cli(job: Job) -> Cost:
    options = ["--out", job.study.with_name("cli"), *(["--model", job.model] if job.model else [])]
    environment = os.environ | {"CONFIDE_CACHE": str(job.study.with_name("cli-cache"))}
    return process(CONFIDE, "simulate", job.study, *job.sites.values(), *options, env=environment)


def simulate(job: Job) -> None:
    os.environ["CONFIDE_CACHE"] = str(job.study.with_name("python-cache"))
    confide.simulate(job.study, list(job.sites.values()), out=job.study.with_name("python"), model=job.model)


def approve_and_run(job: Job, homes: Path) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    for name, data in job.sites.items():
        confide.site(homes / name).approve(job.study, data=data)
    confide.run(job.study, out=job.study.with_name("network"), home=homes / "lead", model=job.model)


def through_network(consortium: Loopback, job: Job) -> float:
    study = load_study(job.study)
    person = {"patient": study.data.patient} if study.data.patient else {"each_row_is_a_person": True}
    for steward in consortium.stewards.values():
        steward.policy(**person, exact_studies=[study.digest], vertical_studies=[study.name])
    return apart(approve_and_run, job, consortium.folder)


def cells(way: str, jobs: list[Job], consortium: Loopback) -> list[str]:
    """An interface's columns, or why the study cannot run that way."""
    try:
        if way == "cli":
            costs = list(map(through_cli, jobs))
            return [grown((cost.seconds for cost in costs), 1), grown((cost.megabytes for cost in costs), 0)]
        if way == "python":
            seconds = [apart(simulate, job) for job in jobs]
            return [grown(seconds, 1), f"{seconds[-1] / seconds[0]:.1f}"]
        return [grown((through_network(consortium, job) for job in jobs), 1)]
    except (confide.ConfideError, RuntimeError) as error:
        return [f"cannot run: {str(error).strip().splitlines()[-1]}".replace("|", "/"), ""][
            : len(INTERFACES[way])
        ]


def measure(name: str, ways: list[str], full: bool, consortium: Loopback) -> None:
    (document, change), (small, usual, most) = shortened(name, full), sizes_of(name)
    whole, row = full or not most, []
    large = 10 * usual if whole else most
    with TemporaryDirectory(dir=consortium.folder) as folder:
        # Other seeds give other files, so that no site has their encodings already.
        jobs = [job_of(document, Path(folder, str(people)), people, next(SEEDS)) for people in (small, large)]
        for way in ways:
            row += cells(way, jobs if whole or way == "python" else jobs[:1], consortium)
    show(name + change, grown((small, large), 0), f"{large / usual:g}", f"{large / small:.0f}", *row)


def main(names: list[str], ways: list[str], full: bool) -> None:
    columns = (column for way in ways for column in INTERFACES[way])
    header("Example", "People", "Times the usual", "Times the small", *columns)
    with (
        TemporaryDirectory(prefix="confide-benchmark-") as scratch,
        Loopback(Path(scratch), dict.fromkeys(SITES, Path(scratch)), patient="id", epsilon=1e4) as consortium,
    ):
        if "network" in ways:
            consortium.start()
            # The first study pays for the sites' start.
            through_network(consortium, job_of(example("students"), Path(scratch, "first"), 300, next(SEEDS)))
        for name in names:
            measure(name, ways, full, consortium)


if __name__ == "__main__":
    examples = sorted(path.stem for path in EXAMPLES.glob("*.toml"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--full", action="store_true")
    given = parser.parse_intermixed_args()
    if unknown := set(given.names).difference(examples, INTERFACES, ("light", "costly")):
        parser.error(f"no example or interface is named {', '.join(unknown)}")
    picked = [
        name for name in examples if {name, "costly" if sizes_of(name).most else "light"} & {*given.names}
    ]
    main(
        picked or examples, [name for name in INTERFACES if name in given.names] or [*INTERFACES], given.full
    )
