"""AUC and calibration with default settings, on people who took no part, as means over five seeds.

python benchmarks/accuracy.py DATA
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from measuring import EXAMPLES, header, show, spread
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import confide
from confide.data.encoding import Encoding
from confide.data.loading import load_records
from confide.study import Study, load_study

SEEDS = range(5)
UNIVERSITY = "3. University"


def labelled(study: Study, source: object) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    records = load_records(study, source).records
    known = ~np.isnan(records.targets[:, 0])
    return np.nan_to_num(Encoding(study).encode(records.features[known])), records.targets[known, 0], known


def logistic(rows: np.ndarray, targets: np.ndarray) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(rows, targets)


def cycles(data: Path) -> list[Path]:
    return [data / "nhanes" / str(year) for year in range(2005, 2018, 2)]


def students(data: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Those who take part, and those who are held out."""
    table, kept = pl.read_csv(data / "students" / "Raw Data.csv"), pl.int_range(pl.len()) % 4 != 0
    return table.filter(kept), table.filter(~kept)


def row(label: str, name: str, sites: list[object], held_out: object, **options: object) -> None:
    study = load_study(EXAMPLES / name)
    features, labels, known = labelled(study, held_out)
    results = [confide.simulate(study, sites, seed=seed, **options) for seed in SEEDS]
    risks = [result.predict(held_out)["depression"].to_numpy()[known] for result in results]
    aucs = [roc_auc_score(labels, risk) for risk in risks]
    rows, targets, _ = map(np.concatenate, zip(*(labelled(study, site) for site in sites), strict=True))
    pooled = logistic(rows, targets)
    show(
        label,
        f"{results[0].study.privacy.epsilon:g}",
        spread(aucs, 4),
        f"{roc_auc_score(labels, pooled.decision_function(features)):.4f}",
        f"{np.mean(risks):.3f}",
        f"{labels.mean():.3f}",
    )


def main(data: Path) -> None:
    *earlier, last = cycles(data)
    taking_part, held_out = students(data)
    header("Job", "ε", "AUC ± SD", "Pooled, no privacy", "Mean risk", "Prevalence")
    for epsilon in (1, 0.25):
        row("NHANES 2005-2015 as six sites, scored on 2017", "nhanes.toml", earlier, last, epsilon=epsilon)
    row("The same, with the encrypted-MLP study", "nhanes-encrypted-mlp.toml", earlier, last)
    row("NHANES 2017 as ten sites, scored on 2015", "nhanes.toml", [last], earlier[-1], n_sites=10)
    row(
        "Students by university, every fourth row held out",
        "students.toml",
        [taking_part],
        held_out,
        site_column=UNIVERSITY,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
