"""The sums of a linear or logistic regression on the rows that lack nothing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit

from confide.analyses.regress.terms import design, terms_of
from confide.kernel.mechanisms import ClippedSum, Contribution, Gram
from confide.kernel.patients.parts import Part
from confide.study import Study
from confide.values import Floats, Vector

# Their squares add up to 1.
SCORE, INFORMATION, PATIENTS = math.sqrt(0.69), math.sqrt(0.3), 0.1
# Keeps a sum of squared counts inside the exact grid.
PAIRS = 2.0**20


class _Rows(NamedTuple):
    """`inputs` has a row for each coefficient. A row that is not `kept` has no weight and no residual."""

    kept: NDArray[np.bool_]
    inputs: NDArray[np.float64]
    weight: Vector
    residual: Vector
    curvature: Vector


class _AtCoefficients(ClippedSum):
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

    def _fitted(self, part: Part) -> _Rows:
        study, targets = part.study, part.targets[:, self.head]
        kept = ~np.isnan(part.features).any(axis=1) & ~np.isnan(targets)
        terms = (design(study, np.nan_to_num(part.features)) - self.centre[:, None]) * self.scale[:, None]
        inputs, fitted = np.vstack([np.ones(len(kept)), terms]), np.zeros(len(kept))
        # Term by term, since a matrix product would round a row by its position.
        for coefficient, column in zip(self.coefficients, inputs, strict=True):
            fitted += coefficient * column
        curvature = np.ones_like(fitted)
        if not study.heads[self.head].continuous:
            fitted = expit(fitted)
            curvature = 4 * fitted * (1 - fitted)
        inputs /= self.radius
        weight, residual = part.weight * kept, np.where(kept, targets - fitted, 0) / self.unit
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

    def contributions(self, part: Part) -> list[Contribution]:
        rows = self._fitted(part)
        sums: list[Contribution] = [
            (rows.inputs * (SCORE * rows.weight * rows.residual)).T,
            Gram((rows.inputs * np.sqrt(INFORMATION * rows.weight * rows.curvature)).T),
            PATIENTS * part.first_among(rows.kept),
        ]
        if part.study.privacy.exact:
            targets = part.targets[:, self.head]
            groups = [targets > 0, targets == 0]
            for feature, values in zip(part.study.features.values(), part.features.T, strict=True):
                groups += [values == level for level in range(len(feature.levels))]
            pairs = rows.kept * np.bincount(part.patient, rows.kept)[part.patient] / PAIRS
            sums += [rows.kept, pairs, rows.residual**2, *(part.first_among(rows.kept & g) for g in groups)]
        return sums


class ScoreSpread(_AtCoefficients):
    """Σ ssᵀ over the patients, where s is one patient's Σ w·r·u: the middle of a sandwich variance."""

    releases = "the spread of the patients' residuals, for standard errors"

    def size(self, study: Study) -> int:
        return len(self.coefficients) * (len(self.coefficients) + 1) // 2

    def contributions(self, part: Part) -> Gram:
        rows = self._fitted(part)
        return Gram((rows.inputs * (rows.weight * rows.residual)).T, by_patient=True)
