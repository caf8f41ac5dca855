"""FedAvg (McMahan et al. 2017): each site runs epochs of DP-SGD (Abadi et al. 2016), and the lead averages them.

FedProx, FedAvgM, FedAdam and AvgDiff reuse these rounds.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from confide.federation.steps import Ask, Plan, Steps, ask_each
from confide.kernel.schedule import Phase
from confide.learning.federating import local
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.method import Method
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study
from confide.values import Vector


def averaging(train: Callable[[Plan, Start, Rounds], Steps[None]], *keys: str, label: str = "") -> Method:
    """A method whose `train` calls `average`. `keys` and `label` are as in `Method`."""
    return Method(_phase, train, local.check, ("site_share", *keys), label)


def _phase(study: Study) -> Phase:
    """Without noise, sums over changing sets of sites reveal single sites, so the phase is declared `alone`."""
    sampled, exact = bool(study.training.site_share), study.privacy.exact
    return replace(local.single_sites(study), alone=sampled and exact, sampled=sampled and not exact)


def average(
    plan: Plan, start: Start, rounds: Rounds, epochs: LocalEpochs, step: Callable[[Vector], Vector] = np.copy
) -> Steps[None]:
    """The rounds of federated averaging.

    Args:
        plan: The study, its sites and its schedule.
        start: The first model.
        rounds: Validates and records each round.
        epochs: Makes the query for local training.
        step: Turns the sites' mean change into the change of the model.
    """
    weights, phase, random = start.weights, plan.schedule.phases["training"], np.random.default_rng(plan.seed)
    for _ in range(rounds.count):
        draw = tuple(random.permutation(plan.sites).tolist()) if plan.study.training.site_share else ()
        ask = Ask("training", epochs.at(weights), draw=draw)
        if phase.alone:
            changes = yield from ask_each(
                "training", dict.fromkeys(ask.cohort(plan.study, plan.sites), ask.query)
            )
            change = np.mean(list(changes.values()), axis=0)
        else:
            total = yield ask
            change = total.values / len(total.sites)
        weights = start.drawn_together(weights + step(change))
        yield from rounds.finish(weights)


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    return average(plan, start, rounds, LocalEpochs(plan, start))


FEDAVG = averaging(_train, label="federated averaging of local training")
