"""How many patients there are."""

import numpy as np

from confide.kernel.patients.parts import Part
from confide.kernel.query import Query
from confide.kernel.randomness import Randomness
from confide.study import Study
from confide.values import Vector


class Census(Query):
    """A patient is in one of two counts. An exact study adds the number of rows."""

    releases = "the number of patients with an outcome, and without one"

    def size(self, study: Study) -> int:
        return 3 if study.privacy.exact else 2

    def bound(self, study: Study) -> float:
        return 1.0

    def total(self, part: Part, random: Randomness) -> Vector:
        counts = part.patients, part.without_outcome, len(part.patient)
        return np.array(counts[: self.size(part.study)], float)
