"""DeepMood on the typing samples of Freihaut and Göritz (2022), beside chance.

python benchmarks/keystrokes.py DATA [ROW...]

Each person is scored by a model that never saw them, in four folds of three sites, with the example's settings.
Intervals resample people. `plumbing` plants an outcome in the real key events, to show that they are read.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import EXAMPLES, header, show
from sklearn.metrics import roc_auc_score

from confide.analyses.direct import fit_directly
from confide.data.loading import load_records
from confide.kernel.patients.parts import split
from confide.kernel.patients.records import Records
from confide.study import Study, load_study, parse_study

EXAMPLE = load_study(EXAMPLES / "keystrokes.toml")
FOLDS, SITES, RESAMPLES = 4, 3, 300
TIMINGS = {f"{name}_median": {"range": [0, 1000]} for name in ("dwelltime", "down_down", "up_up")}
ROWS = {
    "fc": ("DeepMood, fully connected, exact", {"model": {"kind": "deepmood", "fusion": "fc"}}),
    "factorisation": (
        "DeepMood, factorisation, exact",
        {"model": {"kind": "deepmood", "fusion": "factorisation"}},
    ),
    "multiview": ("DeepMood, multi-view, exact", {}),
    "private": ("DeepMood, multi-view, ε = 8", {"privacy": {"epsilon": 8.0}}),
    "logistic": (
        "Logistic on three median timings, exact",
        {"features": TIMINGS, "model": {"kind": "logistic"}},
    ),
    "shuffled": ("Multi-view on shuffled outcomes", {}),
    "plumbing": (
        "Multi-view on long holds; slow typing",
        {
            "outcomes": {
                "long holds": {"column": "dwelltime_median", "cutoff": 120},
                "slow typing": {"column": "down_down_median", "cutoff": 250},
            }
        },
    ),
}


def held_out_risks(study: Study, records: Records, folds: int = FOLDS, sites: int = SITES) -> np.ndarray:
    person = records.persons()
    place = np.random.default_rng(0).permutation(person.max() + 1)[person]
    fold, site, risks = place % folds, place // folds % sites, np.empty_like(records.targets)
    for left_out in range(folds):
        own = (np.flatnonzero((fold != left_out) & (site == each)) for each in range(sites))
        model = fit_directly([split(study, records.take(rows), bytes(32)) for rows in own], seed=left_out)
        test = records.take(np.flatnonzero(fold == left_out))
        risks[fold == left_out] = model.probabilities(study, test.features, *test.arrays.values())
    return np.column_stack([fold, risks])


def auc(labels: np.ndarray, risks: np.ndarray, fold: np.ndarray, person: np.ndarray) -> str:
    """The mean over folds: pooling them would rank each fold by the others' prevalence."""

    def mean(weights: np.ndarray) -> float:
        folds = [(fold == each) & (weights > 0) for each in np.unique(fold)]
        mixed = [rows for rows in folds if len(set(labels[rows])) == 2]
        return np.mean(
            [roc_auc_score(labels[rows], risks[rows], sample_weight=weights[rows]) for rows in mixed]
        )

    people = person.max() + 1
    counts = np.random.default_rng(0).multinomial(people, np.ones(people) / people, RESAMPLES)
    low, high = np.quantile([mean(drawn[person]) for drawn in counts], [0.025, 0.975])
    return f"{mean(np.ones(len(labels))):.2f} ({low:.2f} to {high:.2f})"


def main(data: Path, chosen: list[str]) -> None:
    header("Model", "Pleasant: AUC (95%)", "Aroused: AUC (95%)")
    for name in chosen or ROWS:
        label, changes = ROWS[name]
        no_test_part = {"data": {"patient": EXAMPLE.data.patient, "split": [0.8, 0.2, 0]}}
        study = parse_study(json.loads(EXAMPLE.canonical()) | no_test_part | changes)
        records = load_records(study, data / "keystrokes").records
        if name == "shuffled":
            records = replace(records, targets=np.random.default_rng(0).permutation(records.targets))
        fold, *risks = held_out_risks(study, records).T
        cells = (auc(*pair, fold, records.persons()) for pair in zip(records.targets.T, risks, strict=True))
        show(label, *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
