"""Unpacking the totals that several methods ask for. Only the lead runs this, after the noise."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from confide.data.encoding import Encoding
from confide.federation.steps import Total
from confide.kernel.mechanisms import triangle
from confide.learning.evaluation.tally import Tally
from confide.learning.metrics.evidence import TERMS, Reading
from confide.learning.preprocessing.moments import squared_features
from confide.study import Study
from confide.values import Vector


class Count(NamedTuple):
    """Patients with an outcome and without one. `weight` divides the part's other totals into means."""

    patients: float
    without_outcome: float
    weight: float
    noise: float

    @classmethod
    def of(cls, census: Total) -> Self:
        patients, without_outcome, *rows = census.values.tolist()
        # A divisor lost in its own noise would blow every mean up.
        weight = max(rows[0] if rows else patients, 2 * census.noise, 1.0)
        return cls(patients, without_outcome, weight, census.noise)

    def figures(self) -> dict[str, float]:
        counts = {"patients": self.patients, "without_outcome": self.without_outcome}
        return {**{name: max(0, round(count)) for name, count in counts.items()}, "noise": self.noise}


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


def readings(query: Tally, study: Study, total: Total) -> list[list[Reading]]:
    """By group, then by column."""

    def reading(column: int, sums: Vector) -> Reading:
        if not study.privacy.exact:
            codes, emphasis = query.codes[column], query.emphasis[column]
            return Reading(sums[:-TERMS], codes, sums[-TERMS:], emphasis, total.noise)
        cells, people, flat = np.split(sums[:-1], [query.cells, 2 * query.cells])
        products = flat.reshape(TERMS, TERMS)
        return Reading(
            cells, None, products[0], np.ones(TERMS), 0, products, float(sums[-1]), people.reshape(2, -1)
        )

    groups = total.values.reshape(sum(query.groups(study)), len(query.edges), -1)
    return [[reading(*column) for column in enumerate(group)] for group in groups]
