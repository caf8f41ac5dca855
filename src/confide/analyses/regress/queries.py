"""The sums of a linear or logistic regression on the rows that lack nothing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit

from confide.analyses.regress.terms import design, terms_of
from confide.kernel.patients.parts import Part
from confide.kernel.query import Query
from confide.kernel.randomness import Randomness
from confide.learning.preprocessing.moments import triangle
from confide.study import Study
from confide.values import Floats, Vector

# Their squares add up to 1.
SCORE, INFORMATION, PATIENTS = math.sqrt(0.69), math.sqrt(0.3), 0.1
# Keeps a sum of squared counts inside the exact grid.
PAIRS = 2.0**20


class _Rows(NamedTuple):
    """`inputs` has a row for each coefficient. `kept` marks the part's rows that are here."""

    kept: NDArray[np.bool_]
    inputs: NDArray[np.float64]
    weight: Vector
    residual: Vector
    curvature: Vector


class _AtCoefficients(Query):
    """A row is u = (1, standardised terms) / `radius`, and its residual r is in units of `unit`.

    Under DP, r is cut to ±1, and a row's weight w is divided by max(1, ‖u‖²). A weight that ignores the
    outcome keeps the fit unbiased, which shortening the gradient would not. A patient's Σ w·r·u and Σ w·uuᵀ
    then each have a norm of at most 1.
    """

    head: int = Field(ge=0)
    centre: Floats
    scale: Floats
    coefficients: Floats
    radius: float = Field(ge=1, le=1e6)
    unit: float = Field(default=1.0, ge=1e-9, le=1)

    def check(self, study: Study) -> None:
        terms = len(terms_of(study))
        shapes = self.centre.shape, self.scale.shape, self.coefficients.shape
        if self.head >= len(study.heads) or shapes != ((terms,), (terms,), (terms + 1,)):
            raise ValueError("the coefficients do not fit the study")

    def bound(self, study: Study) -> float:
        return 1.0

    def _rows(self, part: Part) -> _Rows:
        study, targets = part.study, part.targets[:, self.head]
        kept = ~np.isnan(part.features).any(axis=1) & ~np.isnan(targets)
        terms = (design(study, part.features[kept]) - self.centre[:, None]) * self.scale[:, None]
        inputs, fitted = np.vstack([np.ones(kept.sum()), terms]), np.zeros(kept.sum())
        # Term by term, since a matrix product would round a row by its position.
        for coefficient, column in zip(self.coefficients, inputs, strict=True):
            fitted += coefficient * column
        curvature = np.ones_like(fitted)
        if not study.heads[self.head].range:
            fitted = expit(fitted)
            curvature = 4 * fitted * (1 - fitted)
        inputs /= self.radius
        weight, residual = part.weight[kept], (targets[kept] - fitted) / self.unit
        if not study.privacy.exact:
            weight, residual = weight / (inputs**2).sum(axis=0).clip(min=1), residual.clip(-1, 1)
        return _Rows(kept, inputs, weight, residual, curvature)


class NewtonSums(_AtCoefficients):
    """Σ w·r·u, Σ w·c·uuᵀ and the patients, where c is 1, or 4p(1 − p) in a logistic regression.

    An exact study adds the rows, Σ rows² over the patients, Σ r², and the patients of each class and level.
    """

    releases = "a regression's sums of residuals and of products of features, and its counts of patients"

    def size(self, study: Study) -> int:
        width, levels = len(self.coefficients), sum(len(f.levels) for f in study.features.values())
        return width + width * (width + 1) // 2 + 1 + (5 + levels) * study.privacy.exact

    def total(self, part: Part, random: Randomness) -> Vector:
        rows = self._rows(part)
        patient = part.patient[rows.kept]
        sums = [
            SCORE * (rows.inputs @ (rows.weight * rows.residual)),
            INFORMATION * triangle((rows.inputs * (rows.weight * rows.curvature)) @ rows.inputs.T),
            np.array([PATIENTS * _distinct(patient)]),
        ]
        if part.study.privacy.exact:
            targets = part.targets[rows.kept, self.head]
            groups = [targets > 0, targets == 0]
            for feature, values in zip(part.study.features.values(), part.features[rows.kept].T, strict=True):
                groups += [values == level for level in range(len(feature.levels))]
            counts = len(patient), (np.bincount(patient) ** 2).sum() / PAIRS, (rows.residual**2).sum()
            sums.append(np.array([*counts, *(_distinct(patient[group]) for group in groups)]))
        return np.concatenate(sums)


class ScoreSpread(_AtCoefficients):
    """Σ ssᵀ over the patients, where s is one patient's Σ w·r·u: the middle of a sandwich variance."""

    releases = "the spread of the patients' residuals, for standard errors"

    def size(self, study: Study) -> int:
        return len(self.coefficients) * (len(self.coefficients) + 1) // 2

    def total(self, part: Part, random: Randomness) -> Vector:
        rows = self._rows(part)
        weighted = rows.inputs * (rows.weight * rows.residual)
        scores = np.array([np.bincount(part.patient[rows.kept], column) for column in weighted])
        return triangle(scores @ scores.T)


def _distinct(patient: NDArray[np.intp]) -> int:
    return int(np.count_nonzero(np.bincount(patient)))
