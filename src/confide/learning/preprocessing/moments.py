"""Means and spreads, for scaling and for the shared PCA basis."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from confide.data.encoding import Encoding
from confide.kernel.mechanisms import ClippedSum, Contribution, Gram, triangle
from confide.kernel.patients.parts import Part
from confide.learning.preprocessing.transform import Transform
from confide.study import Study
from confide.values import Matrix, Vector


class Moments(ClippedSum):
    """Sums of the encoded columns, of 2‖x‖² − 1 for each number or vector x, and of each head's target and absence.

    In one row a number or vector adds at most 2 to the squared norm, and a feature with levels or a head at most 1.
    """

    releases = "each feature's sum and sum of squares, the count of each level, and each outcome's total"

    def size(self, study: Study) -> int:
        return Encoding(study).width + squared_features(study) + 2 * len(study.heads)

    def bound(self, study: Study) -> float:
        return math.sqrt(len(study.tabular) + squared_features(study) + len(study.heads))

    def rows_at_once(self, study: Study) -> int:
        return 2**14

    def contributions(self, part: Part) -> list[Contribution]:
        encoding = Encoding(part.study)
        columns = encoding.encode(part.features).astype(np.float64)
        lengths = [np.square(columns[:, span], order="C").sum(axis=1) for span in encoding.vectors.values()]
        squares = np.column_stack([columns[:, encoding.numbers] ** 2, *lengths])
        blocks = columns, 2 * squares - 1, part.targets, np.isnan(part.targets)
        return [part.weight[:, None] * block for block in blocks]


def squared_features(study: Study) -> int:
    return len(Encoding(study).numbers) + len(study.vectors)


class _OnScaledRows(ClippedSum):
    """Sums over preprocessed rows, in units of `radius`, each shortened under DP to a norm of at most 1."""

    transform: Transform
    radius: float = Field(ge=1e-3, le=1e4)

    def check(self, study: Study) -> None:
        self.transform.check(study)

    def bound(self, study: Study) -> float:
        return 1.0

    def _scaled(self, part: Part) -> NDArray[np.float64]:
        rows = (self.transform.apply(part.study, part.features) / self.radius).astype(np.float64)
        return rows if part.study.privacy.exact else rows / np.linalg.norm(rows, axis=1)[:, None].clip(min=1)


class SecondMoment(_OnScaledRows):
    """The `triangle` of Σ xxᵀ, in which one row's norm is ‖x‖²."""

    releases = "the sum of the product of each pair of features"

    def size(self, study: Study) -> int:
        return self.transform.width * (self.transform.width + 1) // 2

    def contributions(self, part: Part) -> Gram:
        return Gram(self._scaled(part) * np.sqrt(part.weight)[:, None])


class ClassSum(_OnScaledRows):
    """The sum of the rows whose first outcome is `label`: the prototype that SMOTE moves toward."""

    releases = "the sum of the features over patients of the rare class"
    label: int = Field(ge=0, le=1)

    def size(self, study: Study) -> int:
        return self.transform.width

    def contributions(self, part: Part) -> Matrix:
        weight: Vector = part.weight * (part.targets[:, 0] == self.label)
        return weight[:, None] * self._scaled(part)


class MomentSums(NamedTuple):
    columns: Vector
    squares: Vector
    positives: Vector
    unobserved: Vector

    @classmethod
    def of(cls, study: Study, moments: Vector) -> Self:
        sizes = Encoding(study).width, squared_features(study), len(study.heads)
        return cls(*np.split(moments, np.cumsum(sizes)))


def symmetric(values: Vector, width: int) -> NDArray[np.float64]:
    """The inverse of `triangle`."""
    matrix, upper = np.zeros((width, width)), np.triu_indices(width)
    matrix[upper] = matrix.T[upper] = values / triangle(np.ones((width, width)))
    return matrix
