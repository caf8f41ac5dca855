"""The coordinate-wise median or trimmed mean of the sites' changes (Yin et al. 2018), which resists a few bad sites."""

import math
from functools import partial

import numpy as np

from confide.federation.steps import Plan, Steps, ask_each
from confide.learning.federating import local
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.method import Method
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.values import Vector

DEFAULT_TRIM = 0.1


def trimmed_mean(changes: list[Vector], trim: float) -> Vector:
    """The mean without the share `trim` at each end, rounded up to whole sites. A share of 0.5 gives the median."""
    cut = min(math.ceil(round(trim * len(changes), 9)), (len(changes) - 1) // 2)
    return np.asarray(np.sort(changes, axis=0)[cut : len(changes) - cut].mean(axis=0))


def _train(plan: Plan, start: Start, rounds: Rounds, trim: float = DEFAULT_TRIM) -> Steps[None]:
    weights, epochs = start.weights, LocalEpochs(plan, start)
    rounds.trusts_losses = False
    for _ in range(rounds.count):
        changes = yield from ask_each("training", dict.fromkeys(plan.sites, epochs.at(weights)))
        weights = weights + trimmed_mean(list(changes.values()), plan.study.training.trim or trim)
        yield from rounds.finish(weights)


MEDIAN = Method(
    local.single_sites, partial(_train, trim=0.5), local.check, label="the median of the sites' local updates"
)
TRIMMED_MEAN = Method(
    local.single_sites, _train, local.check, ("trim",), label="a trimmed mean of the sites' local updates"
)
