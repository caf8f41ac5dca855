"""How many patients there are."""

import numpy as np

from confide.kernel.mechanisms import ClippedSum
from confide.kernel.patients.parts import Part
from confide.study import Study
from confide.values import Matrix, Vector


class Census(ClippedSum):
    """A patient is in one of two counts. An exact study adds the number of rows."""

    releases = "the number of patients with an outcome, and without one"

    def size(self, study: Study) -> int:
        return 3 if study.privacy.exact else 2

    def bound(self, study: Study) -> float:
        return 1.0

    def contributions(self, part: Part) -> Matrix:
        counts = part.first, np.zeros(len(part.patient)), np.ones(len(part.patient))
        return np.column_stack(counts[: self.size(part.study)])

    def without_outcome(self, study: Study) -> Vector:
        return np.array([0.0, 1.0, 0.0][: self.size(study)])
