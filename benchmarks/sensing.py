"""What models learn from windows of days, on people who took no part. Figures are the mean AUC of the outcomes.

python benchmarks/sensing.py claims | cohorts | lifesnaps DATA

`claims` and `cohorts` use the synthetic cohort at three sites, with the study's noise but without sealing.
The defaults were chosen on other seeds than these.
"""

import math
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import example, header, say, show, spread
from sklearn.metrics import roc_auc_score

import confide
from confide.analyses.direct import fit_directly
from confide.data.loading import load_records
from confide.kernel.patients.parts import split
from confide.kernel.patients.records import Records
from confide.kernel.sealing.streams import digest
from confide.study import parse_study

SENSING = example("sensing")
SEEDS, SITES, NEW_PEOPLE = 5, 3, 1000
MODELS = {
    "Logistic": {"kind": "logistic"},
    "MLP": {"kind": "mlp"},
    "Forest": {"kind": "forest"},
    "biRNN, one a task": {"kind": "birnn", "sharing": "none"},
    "biRNN, soft": {"kind": "birnn", "sharing": "soft"},
    "biRNN, hard": {"kind": "birnn"},
}


@cache
def cohort(people: int, seed: int, **planted: bool) -> Records:
    with TemporaryDirectory() as folder:
        confide.synthetic_cohort(folder, people=people, seed=seed, **planted)
        return load_records(parse_study(SENSING), folder).records


def auc(
    model: dict, epsilon: float, people: int, seed: int, shuffled: bool = False, **planted: bool
) -> float:
    study = parse_study(SENSING | {"model": model, "privacy": {"epsilon": epsilon}})
    records, new = cohort(people, seed, **planted), cohort(NEW_PEOPLE, 1000 + seed, **planted)
    if shuffled:
        random = np.random.default_rng(seed)
        records, new = (replace(each, targets=random.permutation(each.targets)) for each in (records, new))
    site, key = records.persons() % SITES, digest("split", str(seed))
    parts = [split(study, records.take(np.flatnonzero(site == at)), key) for at in range(SITES)]
    predictor = fit_directly(parts, seed)
    return roc_auc_score(new.targets, predictor.probabilities(study, new.features, *new.arrays.values()))


def claims() -> None:
    cohorts = {
        "Trend, shared cause": {},
        "No trend": {"trend": False},
        "Separate causes": {"shared": False},
        "Labels shuffled": {"shuffled": True},
    }
    header("Cohort", *MODELS)
    for name, planted in cohorts.items():
        aucs = (
            [auc(model, math.inf, 256, seed, **planted) for seed in range(SEEDS)] for model in MODELS.values()
        )
        show(name, *map(spread, aucs))


def cohorts() -> None:
    epsilons = 1, 3, 8
    header("People", "Seeds", "Model", *(f"ε = {e}" for e in epsilons))
    for people, seeds in (256, SEEDS), (2000, SEEDS), (20_000, 2):
        for name in "biRNN, hard", "Logistic":
            aucs = (
                [auc(MODELS[name], epsilon, people, seed) for seed in range(seeds)] for epsilon in epsilons
            )
            show(f"{people:,}", seeds, name, *map(spread, aucs))


def lifesnaps(data: str) -> None:
    def aucs(model: str) -> str:
        study = example("lifesnaps", model=MODELS[model])
        runs = (confide.simulate(study, folder, n_sites=SITES, seed=seed) for seed in range(SEEDS))
        return spread(run.metrics["mean"]["auc"] for run in runs)

    folder = Path(data, "lifesnaps")
    records = load_records(parse_study(example("lifesnaps")), folder).records
    say(
        f"On {len(records)} samples of {records.patients.n_unique()} people, the AUC is {aucs('Logistic')} for "
        f"logistic regression, and {aucs('biRNN, hard')} for the biRNN."
    )


if __name__ == "__main__":
    {"claims": claims, "cohorts": cohorts, "lifesnaps": lifesnaps}[sys.argv[1]](*sys.argv[2:])
