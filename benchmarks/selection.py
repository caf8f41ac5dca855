"""Finding 100 planted codes among 21,000, in synthetic long tables at five sites. Linux or macOS.

python benchmarks/selection.py [PATIENTS [SEED]]

The ranking was chosen on seeds 0 to 2.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import CONFIDE, header, process, show
from scipy.special import expit

CANDIDATES, PLANTED, SITES = 21_000, 100, 5
STUDY = f"""task = "select"
data.patient = "id"
outcomes.ill = {{ column = "ill", positive = [1] }}
features.age = {{ range = [18, 90] }}
features.code = {{ kind = "codes", ranges = [[1, {CANDIDATES}]] }}
privacy.epsilon = inf
"""


def write_sites(folder: Path, patients: int, seed: int) -> set[int]:
    """A thousand codes are common, at 1% to 10%, and a tenth of those change the odds 1.6- to 2.7-fold either way."""
    random = np.random.default_rng(seed)
    codes, common = random.permutation(CANDIDATES) + 1, 10 * PLANTED
    shares = np.append(
        10 ** random.uniform(-2, -1, common), 10 ** random.uniform(-4, -2, CANDIDATES - common)
    )
    effects = np.zeros(CANDIDATES)
    effects[:PLANTED] = random.uniform(0.5, 1, PLANTED) * random.choice([-1, 1], PLANTED)
    for site in range(SITES):
        size, age = patients // SITES, random.uniform(18, 90, patients // SITES)
        which = np.repeat(np.arange(CANDIDATES), random.poisson(shares * size))
        events = pl.DataFrame({"id": random.integers(size, size=len(which)), "which": which}).unique()
        odds = (
            np.bincount(events["id"], effects[events["which"]], size)
            - shares @ effects
            + (age - 54) / 40
            - 1.5
        )
        ill = (random.random(size) < expit(odds)).astype(int)
        (place := folder / f"site{site}").mkdir()
        pl.DataFrame({"id": range(size), "age": age, "ill": ill}).write_csv(place / "patients.csv")
        events.select("id", code=codes[events["which"]]).write_csv(place / "codes.csv")
    return set(codes[:PLANTED].tolist())


def row(folder: Path, planted: set[int], patients: int, epsilon: str) -> None:
    options = ["--out", folder / "out", "--epsilon", epsilon, "--seed", "0"]
    cost = process(CONFIDE, "simulate", folder / "study.toml", *sorted(folder.glob("site*")), *options)
    selected = [
        each["code"]
        for each in json.loads((folder / "out/metrics.json").read_text())["selection"]["selected"]
    ]
    costs = f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}", f"{cost.megabytes / 1024:.2f}"
    show(f"{patients:,}", epsilon, len(selected), len(planted.intersection(selected)), *costs)


def main(patients: int = 40_000, seed: int = 3) -> None:
    header("Patients", "ε", "Selected", "Planted among them", "Wall s", "CPU s", "Peak GB")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "study.toml").write_text(STUDY)
        planted = write_sites(folder, patients, seed)
        for epsilon in ("inf", "8", "1"):
            row(folder, planted, patients, epsilon)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
