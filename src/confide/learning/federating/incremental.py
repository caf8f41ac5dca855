"""Incremental learning (Sheller et al. 2018): the model visits the sites in turn, once (IIL) or in cycles (CIIL)."""

from dataclasses import replace

from confide.errors import ConfideError
from confide.federation.steps import Ask, Plan, Steps
from confide.learning.federating import local
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.method import Method
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    # The sites' changes add up where FedAvg takes their mean. A single round has no later ones to even it out.
    pace = (0.5 if rounds.count == 1 else 1) / start.sites
    weights, epochs = start.weights, LocalEpochs(plan, start, pace=pace)
    for _ in range(rounds.count):
        for site in plan.sites:
            total = yield Ask("training", epochs.at(weights), site)
            weights = weights + total.values
        yield from rounds.finish(weights)


def _check_once(study: Study) -> None:
    local.check(study)
    if study.training.rounds not in (None, 1):
        raise ConfideError(
            'training.rounds: iil visits each site once. Remove the key, or set method = "ciil".'
        )


CIIL = Method(
    local.single_sites, _train, local.check, label="cyclic training at one site after another (CIIL)"
)
IIL = Method(
    lambda study: replace(local.single_sites(study), releases=1),
    _train,
    _check_once,
    label="training at one site after another (IIL)",
)
