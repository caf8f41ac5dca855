"""Synthetic records drawn from a study file alone, for rehearsing it before any budget is spent."""

import math

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import norm

from confide.data.codes.settings import CodeSet
from confide.data.encoding import Encoding
from confide.data.windows.settings import DAYS
from confide.errors import ConfideError
from confide.kernel.patients.records import Records
from confide.kernel.patients.stack import Stack
from confide.study import Study

DEFAULT_PREVALENCE = 0.15
MAX_CELLS = 200_000_000
# The planted risk's share of the outcome's spread. The best possible AUC is then about 0.8.
_CORRELATION = 0.6


def cells_in_a_row(study: Study) -> int:
    return Encoding(study).width + sum(map(math.prod, study.array_shapes.values()))


def synthetic_records(study: Study, patients: int, prevalence: float, seed: int) -> Records:
    """One row a patient, with independent features and a planted linear risk. They say nothing of real people.

    A yes-or-no outcome is positive in `prevalence` of them; higher bands are ever rarer. An array is noise around
    a level of the patient's own, which enters the risk like a feature.
    """
    study = study.with_most_arrays
    if any(isinstance(each, CodeSet) for each in study.array_features.values()):
        raise ConfideError("--synthetic: made-up patients have no codes to select from. Give DATA.")
    most = min(10_000_000, MAX_CELLS // cells_in_a_row(study))
    if not 10 <= patients <= most:
        raise ConfideError(f"Give from 10 to {most:,} synthetic patients for this study, not {patients:,}.")
    if not 0.001 <= prevalence <= 0.999:
        raise ConfideError(f"--prevalence: give a share between 0.001 and 0.999, not {prevalence:g}.")
    random = np.random.default_rng(seed)
    features = np.empty((patients, len(study.features)))
    for values, feature in zip(features.T, study.features.values(), strict=True):
        values[:] = (
            np.interp(random.beta(3, 3, patients), (0, 1), feature.range)
            if feature.range
            else random.integers(len(feature.levels), size=patients)
        )
    levels = random.standard_normal((len(study.vectors), patients, 1), np.float32) / 2
    for width, level in zip(study.vectors.values(), levels, strict=True):
        vector = random.standard_normal((patients, width)) + level * random.standard_normal(width)
        features = np.hstack([features, vector / np.linalg.norm(vector, axis=1, keepdims=True)])
    encoding, arrays = Encoding(study), {}
    columns = encoding.encode(features)
    for span, level in zip(encoding.vectors.values(), levels, strict=True):
        columns[:, span], columns[:, [span.stop]] = 0, level
    for name, shape in study.array_shapes.items():
        level = random.standard_normal(patients, np.float32) / 2
        noise = random.standard_normal((patients, *shape), np.float32)
        noise += level.reshape(-1, *[1] * len(shape))
        columns, arrays[name] = np.column_stack([columns, level]), Stack.of(noise)
    if study.windows and arrays:
        statistics = features[:, None, -len(study.windows.statistics) :]
        means, spreads = statistics[..., ::2], statistics[..., 1::2]
        arrays[DAYS] = Stack.of((means + spreads / 2 * arrays[DAYS].data).astype(np.float32))
    targets = []
    for name, outcome in study.outcomes.items():
        risk = columns @ np.asarray(random.laplace(size=columns.shape[1]), np.float32)
        risk = (risk - risk.mean()) / (risk.std() or 1)
        severity = _CORRELATION * risk + np.sqrt(1 - _CORRELATION**2) * random.normal(size=patients)
        heads = outcome.heads(name)
        for index, head in enumerate(heads):
            share = prevalence if len(heads) == 1 else 0.5 ** (index + 1)
            targets.append(expit(severity - 1) if head.range else severity > norm.isf(share))
    names = pl.int_range(patients, eager=True).cast(pl.String) if study.data.patient else None
    return Records(features, np.column_stack(targets).astype(float), names, arrays)
