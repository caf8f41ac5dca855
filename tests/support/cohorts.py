"""Small synthetic cohorts, and studies of them."""

import numpy as np
import polars as pl
from scipy.special import expit

from confide.data.loading import load_records
from confide.kernel.patients.parts import split
from confide.study import parse_study

DOCUMENT = {
    "name": "synthetic",
    "data": {"patient": "id"},
    "outcomes": {"ill": {"column": "ill", "positive": [1]}},
    "features": {
        "age": {"range": [18, 90]},
        "sleep": {"range": [0, 14]},
        "ward": {"levels": ["a", "b", "c"]},
    },
    "privacy": {"epsilon": 2.0, "delta": 1e-5},
}
EXACT = {"epsilon": float("inf")}
# For cohorts and designs that are too small for the usual smallest group.
ANY_GROUP = EXACT | {"min_group": 1}
TWO_OUTCOMES = {**DOCUMENT["outcomes"], "worried": {"column": "worry", "cutoff": 10}}


def study(**tables):
    return parse_study({**DOCUMENT, **tables})


def cohort(patients, seed=0, visits=1):
    """A table whose `risk` column is each row's true probability of `ill`."""
    random, rows = np.random.default_rng(seed), patients * visits
    age, sleep = random.uniform(18, 90, rows), random.normal(7, 1.5, rows).clip(0, 14)
    ward = random.choice(["a", "b", "c"], rows)
    risk = expit(-1.8 - (age - 54) / 30 - 0.7 * (sleep - 7) + (ward == "c"))
    worry = (9 + (age - 54) / 6 + random.normal(0, 3, rows)).clip(0, 21).round()
    return pl.DataFrame(
        {
            "id": [f"{seed}-{row // visits}" for row in range(rows)],
            "age": age,
            "sleep": pl.Series(np.where(random.random(rows) < 0.05, np.nan, sleep), nan_to_null=True),
            "ward": ward,
            "ill": (random.random(rows) < risk).astype(int),
            "worry": pl.Series(np.where(random.random(rows) < 0.3, np.nan, worry), nan_to_null=True),
            "risk": risk,
        }
    )


def sites(count=3, patients=1000, visits=1):
    return [cohort(patients, seed, visits) for seed in range(count)]


def parts(of_study, table, key=bytes(32)):
    return split(of_study, load_records(of_study, table).records, key)
