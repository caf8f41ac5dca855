"""Every command as a whole process, beside its Python twin, on new synthetic files at two sizes.

    python benchmarks/commands.py [WORD...]

A WORD, such as `predict` or `site`, picks the commands that begin with it. The small size is 1,000 patients or 30
people with sensors, and the large one is ten times the usual 10,000 and 300.
"""

import re
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from measuring import CONFIDE, EXAMPLES, example, grown, header, process, show, until
from synthetic_files import Site, write_sites

import confide
from confide.api.loopback import Loopback
from confide.kernel.messages import Proposal
from confide.study import load_study
from examples import SITES, apart

SIZES = (1000, 30), (100_000, 3000)
# What is typed, and the same in Python. A capital word is a file or number of the case.
ON_DATA = {
    "init DATA --outcome DPQ010": "confide.init(DATA, 'DPQ010')",
    "check STUDY DATA": "confide.check(STUDY, DATA)",
    "check STUDY --patients PATIENTS": "confide.check(STUDY, patients=PATIENTS)",
    "simulate STUDY DATA --sites 3 --out OUT": "confide.simulate(STUDY, DATA, n_sites=3, out=OUT)",
    "compare STUDY DATA --sites 3 --out OUT": "confide.compare(STUDY, DATA, n_sites=3, out=OUT)",
    "predict RESULT DATA --out CSV": "confide.predict(RESULT, DATA, out=CSV)",
    "daily LOGS --time-zone UTC --out CSV": "confide.daily(LOGS, time_zone='UTC', out=CSV)",
    "synthetic-cohort --people PEOPLE --out OUT": "confide.synthetic_cohort(OUT, people=PEOPLE)",
    "site approve STUDY --data DATA --home SITE": "confide.site(SITE).approve(STUDY, data=DATA)",
    "site withdraw sub-10000001 --home APPROVED": "confide.site(APPROVED).withdraw(['sub-10000001'])",
}
WITHOUT_DATA = {
    "--help": None,
    "demo --out OUT": "confide.demo(OUT)",
    "demo --network --out OUT": "confide.demo(OUT, network=True)",
    "check STUDY": "confide.check(STUDY)",
    "audit STUDY": "confide.audit(STUDY)",
    "fetch TEXT_STUDY": "confide.fetch(TEXT_STUDY)",
    "export RESULT --out ONNX": "confide.export(RESULT, ONNX)",
    "hub init 127.0.0.1 --home OUT": "confide.hub(OUT).init('127.0.0.1')",
    "hub join ROSTER --home HUB": "confide.hub(HUB).join(ROSTER)",
    "lead init lead --home OUT": "confide.lead(OUT).init('lead')",
    "lead roster HUB_CARD CARD --out OUT --home LEAD": "confide.lead(LEAD).make_roster([HUB_CARD, CARD], OUT)",
    "site init a --data DATA --patient SEQN --home OUT": "confide.site(OUT).init('a', data=DATA, patient='SEQN')",
    "site join ROSTER --home SITE": "confide.site(SITE).join(ROSTER)",
    "site list --home APPROVED": "confide.site(APPROVED).studies(), confide.site(APPROVED).budget()",
    "site show 1 --home APPROVED": "confide.site(APPROVED).show(1)",
    "site refuse 1 --home PENDING": "confide.site(PENDING).refuse(1)",
    "site revoke 1 --home APPROVED": "confide.site(APPROVED).revoke(1)",
    "site policy --home APPROVED": "confide.site(APPROVED).policy(), confide.site(APPROVED).budget()",
    "site log --home APPROVED": "confide.site(APPROVED).log(), confide.site(APPROVED).verify()",
    "site restored --home APPROVED": "confide.site(APPROVED).restored()",
}


class Case:
    """The files of one size. Each run gets new copies of the parties' homes, since commands change them."""

    def __init__(self, folder: Path, patients: int, people: int) -> None:
        study, self.folder, self.homes = EXAMPLES / "nhanes.toml", folder, folder / "homes"
        (data,) = write_sites(example("nhanes"), folder / "data", patients, 1, seed=1)
        Site(example("sensing"), folder / "logs", people, seed=1).logs()
        confide.simulate(study, data, n_sites=3, out=folder / "result")
        stewards = Loopback(self.homes, dict.fromkeys(SITES, data), patient="SEQN").stewards
        self.cards = [
            next(self.homes.glob(f"{name}/*card*")).relative_to(self.homes) for name in ("hub", SITES[0])
        ]
        stewards[SITES[1]].approve(study)
        stewards[SITES[2]].ledger.propose(Proposal.of(load_study(study), SITES), "lead")
        self.words = {
            "STUDY": study,
            "TEXT_STUDY": EXAMPLES / "reddit.toml",
            "PATIENTS": patients,
            "PEOPLE": people,
        }
        self.words |= {"DATA": data, "LOGS": folder / "logs", "RESULT": folder / "result"}

    def fresh(self) -> dict[str, object]:
        shutil.rmtree(run := self.folder / "run", ignore_errors=True)
        shutil.copytree(self.homes, run)
        names = {"OUT": "out", "CSV": "out.csv", "ONNX": "out.onnx", "ROSTER": "roster.json", "HUB": "hub"}
        names |= {"HUB_CARD": self.cards[0], "CARD": self.cards[1]}
        names |= {"LEAD": "lead"} | dict(zip(("SITE", "APPROVED", "PENDING"), SITES, strict=True))
        return self.words | {word: run / name for word, name in names.items()}

    def measure(self, typed: str, twin: str | None) -> tuple[float, float, float | None]:
        words = self.fresh()
        cost = process(CONFIDE, *(words.get(word, word) for word in typed.split()))
        return cost.seconds, cost.megabytes, twin and apart(call, twin, self.fresh())


def call(twin: str, words: dict[str, object]) -> None:
    eval(twin, {"confide": confide, **words})


def label(typed: str) -> str:
    return f"`{re.split(' --(?:out|home|data|time-zone) ', typed)[0]}`"


def serving(case: Case) -> None:
    """They never end, so these are timed until they are ready. `examples.py` times `run`."""
    with Loopback(
        case.folder / "serving", dict.fromkeys(SITES, case.words["DATA"]), patient="SEQN"
    ) as consortium:
        for name, role, ready in (("hub", "hub", "Listening"), (SITES[0], "site", "Connected")):
            start = time.perf_counter()
            consortium.start(name)
            until(lambda name=name, ready=ready: ready in consortium.log_of(name).read_text())
            megabytes = psutil.Process(consortium.processes[name].pid).memory_info().rss / 2**20
            show(f"`{role} serve`, until ready", f"{time.perf_counter() - start:.2f}", f"{megabytes:.0f}", "")


def main(words: list[str]) -> None:
    def chosen(commands: dict) -> list:
        return [pair for pair in commands.items() if not words or pair[0].split()[0] in words]

    with TemporaryDirectory(prefix="confide-benchmark-") as scratch:
        small = Case(Path(scratch, "small"), *SIZES[0])
        header("Without a size", "CLI, s", "Peak MB", "Python, s")
        for typed, twin in chosen(WITHOUT_DATA):
            seconds, megabytes, python = small.measure(typed, twin)
            show(label(typed), f"{seconds:.2f}", f"{megabytes:.0f}", f"{python:.2f}" if twin else "")
        if not words or {"hub", "site"} & set(words):
            serving(small)
        if commands := chosen(ON_DATA):
            large = Case(Path(scratch, "large"), *SIZES[1])
            header("Small → 100 times as much", "CLI, s", "Peak MB", "Python, s", "Times as long")
        for typed, twin in commands:
            seconds, megabytes, python = zip(
                small.measure(typed, twin), large.measure(typed, twin), strict=True
            )
            show(
                label(typed),
                grown(seconds, 2),
                grown(megabytes, 0),
                grown(python, 2),
                f"{python[1] / python[0]:.1f}",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
