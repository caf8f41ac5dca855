"""The only two readers of an outcome: yes, no or missing. All else that leaves the site follows from their results."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from confide.kernel.randomness import Randomness
from confide.kernel.response import MISSING
from confide.learning.metrics.bins import Bins, bins_for, ladder
from confide.learning.metrics.evidence import Reading, combined, error_terms
from confide.learning.metrics.heads import head_figures
from confide.study import Head
from confide.values import Vector

# Of the error terms: the count, the prediction and the squared error. Only the last depends on the outcome.
_EMPHASIS = np.array([0.35, 0, 0.35, 0, 0.35, 0])
# A changed outcome takes its person out of one cell and into another, and moves that term by 2 at most.
# One that goes missing moves less: one cell, and each of the three terms by 1 at most.
TALLY_BOUND = math.sqrt(2 + (2 * _EMPHASIS[4]) ** 2)


def randomised(outcomes: Vector, chance: float, random: Randomness) -> NDArray[np.uint8]:
    """NO, YES or MISSING for each outcome. Each of the two false ones has this chance."""
    draws = random.uniform(len(outcomes))
    return ((np.nan_to_num(outcomes, nan=MISSING) + (draws < chance) + (draws < 2 * chance)) % 3).astype(
        np.uint8
    )


def tally(bins: Bins, logits: Vector, outcomes: Vector) -> Vector:
    """Counts by outcome and bin, then the error terms. One changed outcome moves it by `TALLY_BOUND` at most."""
    recorded = ~np.isnan(outcomes)
    risks, outcomes, width = expit(logits[recorded]), outcomes[recorded], len(bins.logits)
    cells = np.searchsorted(bins.edges, risks, "right") + width * (outcomes == 1)
    terms = error_terms(risks, outcomes, bins.centre, bins.cap).sum(axis=0)
    return np.concatenate([np.bincount(cells, minlength=2 * width), terms * _EMPHASIS])


def noisy_figures(
    head: Head, logits: Vector, outcomes: Vector, multiplier: float, random: Randomness
) -> dict[str, Any]:
    """The report's figures, from one Gaussian release of the tally."""
    noise = multiplier * TALLY_BOUND
    bins = _bins(logits, noise, random)
    values = tally(bins, logits, outcomes)
    values += noise * random.normal(len(values))
    cells, terms = np.split(values, [2 * len(bins.logits)])
    evidence = combined([Reading(cells, np.eye(len(cells)), terms, _EMPHASIS, noise)])
    return head_figures(head, bins, evidence, curves=True)


def _bins(logits: Vector, noise: float, random: Randomness) -> Bins:
    """They read no outcome. The noise only keeps single people's predictions out of the report's edges."""
    signal = max(len(logits), 1) / noise
    steps = ladder(signal)
    counts = np.bincount(np.searchsorted(steps, logits), minlength=len(steps) + 1)
    size = int(np.clip(0.3 * math.sqrt(signal), 6, 40))
    return bins_for(
        steps, counts + noise * random.normal(len(counts)), noise, size=size, binary=True, cap=1.0
    )
