"""How much each candidate code says about the first outcome."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from confide.data.codes.settings import CodeSet
from confide.kernel.mechanisms import ClippedSum, Contribution, Histogram
from confide.kernel.patients.parts import Part
from confide.kernel.patients.stack import set_bits
from confide.study import Study

# Their squares add up to 1.
COUNT_SCALE, _CODES = 0.1, math.sqrt(0.99)


def candidates(study: Study) -> int:
    return len(CodeSet.of(study).candidates)


def codes_of(part: Part) -> Any:
    """A sparse matrix of ones, with a column a candidate."""

    def unpack() -> Any:
        (stack,) = part.arrays.values()
        cells = set_bits(stack)
        return sparse.csr_matrix((np.ones(len(cells[0])), cells), (len(stack), candidates(part.study)))

    return part.keep("codes", None, unpack)


class CodeSums(ClippedSum):
    """For the patients without the outcome and with it: their number, and the sum of their codes.

    A row with m codes gives each 1/√m, so it has a norm of at most 1 however many the candidates are.
    """

    releases = "by outcome: the patients, and a sum for each candidate code"

    def size(self, study: Study) -> int:
        return 2 * (1 + candidates(study))

    def bound(self, study: Study) -> float:
        return 1.0

    def contributions(self, part: Part) -> list[Contribution]:
        codes, sums = codes_of(part), list[Contribution]()
        each = _CODES / np.sqrt(np.diff(codes.indptr).clip(min=1))
        for label in (0, 1):
            rows = np.flatnonzero(chosen := part.targets[:, 0] == label)
            found = codes[rows].tocoo()
            row = rows[found.row]
            sums.append(COUNT_SCALE * part.weight * chosen)
            sums.append(Histogram(codes.shape[1], found.col, (part.weight * each)[row], row))
        return sums
