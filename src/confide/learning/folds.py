"""Which folds hold a patient, when each patient has a fold of their own."""

import numpy as np
from pydantic import Field

from confide.kernel.patients.parts import Part
from confide.kernel.query import ExactQuery
from confide.study import Study
from confide.study.search import FOLD_BITS
from confide.values import Vector

DIGIT_BITS = 8


class FoldDigits(ExactQuery):
    """Of the patients whose fold's number begins with each of `prefixes`, how many have each next digit.

    Summed over the sites, it does not say whose patient has which number.
    """

    releases = (
        "the random numbers of the patients' folds. A fold leaves ONE patient out, so by subtracting two totals "
        "the lead can have that patient's own values and outcome, though not their name"
    )
    prefixes: tuple[int, ...] = Field(min_length=1, max_length=2000)
    digits: int = Field(ge=0, lt=FOLD_BITS // DIGIT_BITS)

    def check(self, study: Study) -> None:
        super().check(study)
        if len(set(self.prefixes)) < len(self.prefixes):
            raise ValueError("a prefix stands twice")

    def size(self, study: Study) -> int:
        return len(self.prefixes) << DIGIT_BITS

    def exact_total(self, part: Part) -> Vector:
        assert part.fold is not None, "only a study with folds asks this"
        counts = {prefix: np.zeros(2**DIGIT_BITS) for prefix in self.prefixes}
        for fold in part.fold[part.first].tolist():
            prefix, digit = divmod(fold >> FOLD_BITS - DIGIT_BITS * (self.digits + 1), 2**DIGIT_BITS)
            if prefix in counts:
                counts[prefix][digit] += 1
        return np.concatenate(list(counts.values()))
