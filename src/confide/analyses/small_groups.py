"""Which groups of an exact study's patients are small."""

import numpy as np

from confide.federation.groups import divisions_of, flags_of, group_counts
from confide.kernel.patients.parts import Part
from confide.kernel.query import ExactQuery
from confide.study import Study
from confide.values import Vector


class Crowd(ExactQuery):
    """Whether the site has over 0, 1, … patients. The sum says what is left when any site subtracts its own."""

    releases = "the number of patients, counted only up to the smallest group"

    def size(self, study: Study) -> int:
        return study.privacy.min_group

    def exact_total(self, part: Part) -> Vector:
        return (part.patients > np.arange(self.size(part.study))).astype(float)


class Groups(ExactQuery):
    """The same for each group, then the flags' overlaps: in the rows that `group_counts` takes."""

    releases = "the patients with each level, blank and outcome, and with each pair, to find the small groups"
    fold: int | None = None
    complete: int | None = None
    column: int | None = None

    def size(self, study: Study) -> int:
        flags = len(flags_of(study))
        return int(divisions_of(study)[-1].groups.stop) * study.privacy.min_group + flags * (flags + 1) // 2

    def exact_total(self, part: Part) -> Vector:
        patients, overlaps = group_counts(part, self.fold, self.complete, self.column)
        return np.append(patients[:, None] > np.arange(part.study.privacy.min_group), overlaps)
