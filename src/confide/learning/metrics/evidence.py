"""What the totals say about one head in one group of patients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from confide.federation.intervals import Array

TERMS = 6


def error_terms(predicted: Array, observed: Array, centre: float, cap: float) -> Array:
    """For each row, values in [-1, 1]: 1, the error, the prediction, the error's size and square, and the
    squared distance of the outcome from `centre`. Distances are in units of `cap`, and count up to it."""
    error, distance = (((observed - other) / cap).clip(-1, 1) for other in (predicted, centre))
    shares = predicted, np.abs(error), error**2, distance**2
    return np.stack([np.ones_like(error), error, *(2 * share - 1 for share in shares)], axis=-1)


class Reading(NamedTuple):
    """One release: `cells` is the cell counts times `codes`, and `terms` the summed terms times `emphasis`.

    A cell is an outcome (no, then yes) and a bin of the prediction. Only an exact study has `products`,
    the summed products of each pair of terms, `patients`, and `people`: the cells, by outcome and bin, with each
    patient's rows sharing a weight of 1, which never counts more patients than there are.
    """

    cells: Array
    codes: Array | None
    terms: Array
    emphasis: Array
    noise: float
    products: Array | None = None
    patients: float | None = None
    people: Array | None = None


@dataclass(frozen=True)
class Evidence:
    """`cells` has a row for each outcome and a column for each bin. Both it and `terms` count patients.

    A term that was not asked for has an infinite `term_noise`.
    """

    cells: Array
    cell_covariance: Array | None
    terms: Array
    term_noise: Array
    products: Array | None
    patients: float | None
    people: Array | None = None

    @property
    def noisy(self) -> bool:
        return self.patients is None


def summed(readings: Sequence[Reading]) -> Reading:
    """Different patients' answers to one query, as one answer."""
    exact = readings[0].patients is not None
    names = ("cells", "terms", "products", "patients", "people") if exact else ("cells", "terms")
    sums: dict[str, Any] = {name: sum(getattr(reading, name) for reading in readings) for name in names}
    return readings[0]._replace(noise=math.hypot(*(reading.noise for reading in readings)), **sums)


def combined(readings: Sequence[Reading]) -> Evidence:
    """Several releases about the same patients, each weighed by its precision: generalised least squares."""
    first = readings[0]
    if first.patients is not None and first.products is not None:
        # A patient's rows are alike, so together they count as one.
        share = first.patients / max(first.terms[0], 1)
        cells = first.cells.reshape(2, -1) * share
        return Evidence(
            cells,
            None,
            first.terms * share,
            np.zeros(TERMS),
            first.products * share,
            first.patients,
            first.people,
        )
    coded = [(r.codes / r.noise, r.cells / r.noise) for r in readings if r.codes is not None]
    covariance = np.linalg.pinv(sum(codes @ codes.T for codes, _ in coded), hermitian=True).astype(float)
    cells = covariance @ sum(codes @ values for codes, values in coded)
    precision = np.sum([(r.emphasis / r.noise) ** 2 for r in readings], axis=0)
    weighed = np.sum([r.emphasis * r.terms / r.noise**2 for r in readings], axis=0)
    with np.errstate(divide="ignore"):
        noise = precision**-0.5
    return Evidence(cells.reshape(2, -1), covariance, weighed / precision.clip(min=1e-300), noise, None, None)
