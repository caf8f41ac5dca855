"""How much each feature moves the predictions."""

import math

import numpy as np

from confide.data.encoding import Encoding
from confide.kernel.mechanisms import ClippedSum, Contribution
from confide.kernel.patients.parts import Part
from confide.learning.scoring import Scoring, logits_of
from confide.study import Study

COUNT_SCALE = 0.4


class Influence(Scoring, ClippedSum):
    """For each outcome, how far a row's logit moves when each feature in turn is put at its average.

    A row's moves are scaled to a norm of 1, so 1 means that this feature alone moves its prediction. The count
    comes first. An exact study adds the squares, and gives each patient a weight of 1, as DP does.
    """

    releases = "for each feature, the sum of its influence on the patients' predictions"

    def size(self, study: Study) -> int:
        return 1 + len(study.outcomes) * len(study.tabular) * (1 + study.privacy.exact)

    def bound(self, study: Study) -> float:
        return math.sqrt(COUNT_SCALE**2 + len(study.outcomes))

    def contributions(self, part: Part) -> list[Contribution]:
        study, transform = part.study, self.predictor.transform
        columns, logits = transform.standardise(study, part.features), logits_of(part, self.predictor)
        owners = np.array([[head.outcome == name for name in study.outcomes] for head in study.heads], float)
        moves = np.empty((len(study.tabular), len(columns), len(study.outcomes)))
        for index, span in enumerate(Encoding(study).spans):
            kept = columns[:, span].copy()
            columns[:, span] = 0
            without = self.predictor.logits(study, transform.project(columns), *part.arrays.values())
            moves[index] = np.abs(without - logits) @ owners
            columns[:, span] = kept
        moves /= np.linalg.norm(moves, axis=0).clip(min=1e-4)
        powers = (1, 2) if study.privacy.exact else (1,)
        sums = [(moves**power * part.share[:, None]).transpose(1, 2, 0) for power in powers]
        return [COUNT_SCALE * part.first, *sums]
