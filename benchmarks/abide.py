"""Exact regression on ABIDE I (Di Martino et al.) over its 20 sites, against statsmodels and PyMARE.

python benchmarks/abide.py DATA
"""

import math
import sys
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.formula.api as smf
from measuring import header, say, show
from pymare.estimators import VarianceBasedLikelihoodEstimator

import confide

STUDY = {
    "name": "abide",
    "task": "regress",
    "data": {"patient": "SUB_ID"},
    "features": {
        "age": {"range": [5, 70]},
        "sex": {"levels": [1, 2]},
        "iq": {"range": [40, 160]},
        "icv": {"range": [0, 3e6]},
    },
    "privacy": {"epsilon": math.inf},
}
OUTCOMES = {
    "hippocampus": {"column": "hippocampus", "kind": "score", "range": [0, 10_000]},
    "autism": {"column": "autism", "positive": [1]},
}


def people(folder: Path) -> pl.DataFrame:
    volumes = pl.read_csv(folder / "aseg_table.tsv", separator="\t").select(
        SUB_ID=pl.col("Measure:volume").str.extract(r"(\d+)$").cast(int),
        hippocampus="Left-Hippocampus",
        icv="IntraCranialVol",
    )
    table = pl.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", infer_schema_length=None).select(
        "SUB_ID", site="SITE_ID", age="AGE_AT_SCAN", sex="SEX", iq="FIQ", autism=2 - pl.col("DX_GROUP")
    )
    return table.join(volumes, on="SUB_ID").with_columns(pl.col("iq").replace(-9999, None))


def pooled(table: pl.DataFrame) -> None:
    found = confide.simulate(STUDY | {"outcomes": OUTCOMES}, table, site_column="site").metrics
    terms, rows = "age + C(sex) + iq + icv", table.to_pandas()
    oracles = {
        "hippocampus": smf.ols(f"hippocampus ~ {terms}", rows).fit(),
        "autism": smf.logit(f"autism ~ {terms}", rows).fit(disp=0),
    }
    order = ["Intercept", "age", "C(sex)[T.2]", "iq", "icv"]
    regression = (
        f"Regression: {found['regression']['autism']['patients']} people, {len(found['site_names'])} sites"
    )
    header(regression, "Largest error of a coefficient", "Of a standard error")
    for name, oracle in oracles.items():
        fit, cells = found["regression"][name], []
        for key, theirs in (("estimate", oracle.params[order]), ("standard_error", oracle.bse[order])):
            cells.append(f"{np.abs([term[key] for term in fit['terms'].values()] - theirs).max():.0e}")
        show(f"{name}, {fit['family']}", *cells)


def by_site(table: pl.DataFrame) -> None:
    study = STUDY | {
        "outcomes": {"hippocampus": OUTCOMES["hippocampus"]},
        "features": {"autism": {"levels": [0, 1]}, "age": STUDY["features"]["age"]},
        "regression": {"by_site": True},
    }
    found = confide.simulate(study, table, site_column="site").metrics["regression"]["hippocampus"]
    ours = found["terms"]["autism: 1"]
    # A site with fewer than 10 in either group stays out of the mean.
    sites = [rows for rows in table.partition_by("site") if 10 <= rows["autism"].sum() <= len(rows) - 10]
    fits = [smf.ols("hippocampus ~ autism + age", rows.to_pandas()).fit() for rows in sites]
    # PyMARE's optimiser needs effects near 1.
    effects, errors = np.array([(fit.params["autism"], fit.bse["autism"]) for fit in fits]).T[..., None] / 100
    theirs = (
        VarianceBasedLikelihoodEstimator(method="REML").fit(effects, errors**2, np.ones_like(effects)).params_
    )
    mean, tau = theirs["fe_params"].item() * 100, theirs["tau2"].item() ** 0.5 * 100
    say(
        f"For the left hippocampus by autism, the random-effects mean is {ours['estimate']:.3f} mm³ and τ is "
        f"{ours['tau2'] ** 0.5:.3f}. PyMARE gives {mean:.3f} and {tau:.3f}."
    )


if __name__ == "__main__":
    everyone = people(Path(sys.argv[1]) / "abide")
    pooled(everyone)
    by_site(everyone)
