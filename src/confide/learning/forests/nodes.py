"""How the rows in trees' nodes would divide."""

import math
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csc_array

from confide.federation.groups import patients_by_side
from confide.kernel.patients.parts import Part
from confide.kernel.query import Query, Terms
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.sums import Grid
from confide.learning.networks.forest import MAX_COUNTS, MAX_NODES, descend
from confide.learning.preprocessing.transform import Transform
from confide.study import Study
from confide.values import Floats, Vector

_COMPARISONS_AT_ONCE = 2**20
# Scores are rounded to this step, so that sites' sums add up to the pooled one to the last bit.
_SCORE_STEP = 2.0**-12


class NodeCounts(Query):
    """For each of `nodes`, each head and each tried cut: the noes and the yeses among the rows at or below it.

    A row is in one node of each tree, where it adds 1 − y and y for each head and cut: a norm of at most 1.
    With `patients`, which has no bound, the patients on each side of each cut follow.
    """

    releases = "for nodes of decision trees, the numbers of patients by outcome on one side of some cuts"
    transform: Transform
    column: Floats
    cut: Floats
    child: Floats
    depth: int = Field(ge=0, le=64)
    nodes: Floats
    tried_column: Floats
    tried_cut: Floats
    patients: bool = False

    def check(self, study: Study) -> None:
        self.transform.check(study)
        if self.child.ndim != 2 or not self.column.shape == self.cut.shape == self.child.shape:
            raise ValueError("each node needs its column, cut and child")
        if self.tried_cut.ndim != 2 or self.tried_cut.shape != self.tried_column.shape:
            raise ValueError("each tried cut needs its column")
        if self.nodes.shape != self.tried_cut.shape[:1] or self.child.size > MAX_NODES:
            raise ValueError("each node needs its tried cuts")
        for index, end in (self.nodes, self.child.size), (self.tried_column, self.transform.width):
            if not index.size or index.min() < 0 or index.max() >= end:
                raise ValueError("no such node or column")
        if self.size(study) > MAX_COUNTS * (1 + self.patients) or self.patients > study.privacy.exact:
            raise ValueError("the answer is too long")

    def size(self, study: Study) -> int:
        return 2 * len(study.heads) * int(self.tried_cut.size) * (1 + self.patients)

    def bound(self, study: Study) -> float:
        return math.sqrt(len(self.child) * len(study.heads) * self.tried_cut.shape[1])

    def grid(self, terms: Terms) -> Grid:
        whole = terms.study.privacy.exact and not any(head.range for head in terms.study.heads)
        return Grid(1.0) if whole else super().grid(terms)

    def total(self, part: Part, random: Randomness) -> Vector:
        inputs = part.inputs(self.transform)
        yes = np.rint(part.targets / _SCORE_STEP) * _SCORE_STEP
        shares = np.nan_to_num(np.hstack([1 - yes, yes])) * part.weight[:, None]
        kinds, tried = shares.shape[1], self.tried_cut.shape[1]
        place = np.full(self.child.size, -1)
        place[self.nodes.astype(np.intp)] = np.arange(len(self.nodes))
        trees = [torch.from_numpy(array) for array in (self.column, self.cut, self.child)]
        columns, counts = self.tried_column.astype(np.intp), np.zeros((len(self.nodes) * kinds, tried))
        block = max(1, max(_COMPARISONS_AT_ONCE, counts.size) // (len(self.child) * max(tried, kinds)))
        sides, recorded = np.zeros((len(self.nodes) * self.patients, kinds, tried)), ~np.isnan(part.targets)
        # No patient's rows lie in two blocks.
        for start, end in pairwise(
            [*np.unique(part.patient.searchsorted(part.patient[::block])), len(inputs)]
        ):
            rows = inputs[start:end]
            reached = place[descend(torch.from_numpy(rows), *trees, self.depth).numpy()]  # type: ignore[call-arg, arg-type]
            row, node = np.nonzero(reached >= 0)[0], reached[reached >= 0]
            below = rows.take(columns[node] + row[:, None] * rows.shape[1]) <= self.tried_cut[node]
            cells = (node[:, None] * kinds + np.arange(kinds)).ravel(), np.arange(len(row) + 1) * kinds
            adding = csc_array((shares[start + row].ravel(), *cells), shape=(len(counts), len(row)))
            adding.eliminate_zeros()
            counts += adding @ below
            if self.patients:
                at = start + row
                sides += patients_by_side(part.patient[at], node, len(self.nodes), recorded[at], below)
        return np.append(counts, sides)
