"""Small synthetic stand-ins for the files that the pages leave to their reader."""

from pathlib import Path

import numpy as np
import polars as pl
import tomli_w
from support import cohorts

from confide.study import load_study


def write_study(name="study.toml", **tables):
    Path(name).write_text(tomli_w.dumps(cohorts.DOCUMENT | tables), "utf-8")
    return name


def write_sites(*names):
    for seed, name in enumerate(names):
        cohorts.cohort(400, seed).write_csv(name)


def table_for(*studies, rows=400):
    """Random values in every column that these studies read."""
    random, columns = np.random.default_rng(0), {}
    for study in map(load_study, studies):
        columns[study.data.patient] = np.arange(rows)
        for name, feature in study.features.items():
            values = feature.levels or range(int(feature.range[0]), int(feature.range[1]) + 1)
            columns[study.feature_columns[name][0]] = random.choice(values, rows)
        for outcome in study.outcomes.values():
            columns |= {item: random.integers(3, size=rows) for item in outcome.items}
            if outcome.column:
                columns[outcome.column[0]] = random.choice(
                    [*outcome.positive, *(outcome.negative or [0])], rows
                )
    return pl.DataFrame(columns)
