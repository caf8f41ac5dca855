"""Asynchronous updates in the style of CAFed, by FedAsync's rule (Xie et al. 2019): θ ← θ + α (τ + 1)⁻ᵃ (θₖ − θ).

τ counts the lead's updates since that site was sent the model.
"""

from dataclasses import replace
from statistics import median_low

from confide.federation.steps import OpenAsks, Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning.federating import local
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.method import Method
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study
from confide.values import Vector

DEFAULT_MIXING = 0.6
DEFAULT_STALENESS_EXPONENT = 0.5
# Each is a copy of the model, kept until training is over.
_MOST_CHECKPOINTS = 20


def _phase(study: Study) -> Phase:
    phase = local.single_sites(study)
    return replace(phase, rounds=min(phase.releases, _MOST_CHECKPOINTS))


def _weight(study: Study, staleness: int) -> float:
    given = study.training.staleness_exponent
    exponent = DEFAULT_STALENESS_EXPONENT if given is None else given
    return float((study.training.mixing or DEFAULT_MIXING) * (staleness + 1) ** -exponent)


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    """No site is asked more often than its releases allow, and none again once most have made them all."""
    releases, asks = plan.schedule.phases["training"].releases, OpenAsks("training")
    # At this pace, sites that are equally fast move the model as far as FedAvg does.
    usual = _weight(plan.study, start.sites - 1)
    epochs = LocalEpochs(plan, start, pace=min(2, 1 + (1 / usual - 1) / start.sites))
    weights, updates = start.weights, 0
    sent, answered = dict.fromkeys(plan.sites, (weights, updates)), dict.fromkeys(plan.sites, 0)
    checkpoints: list[Vector] = []
    for site in plan.sites:
        asks.add(site, epochs.at(weights))
    while asks:
        total = yield from asks.first()
        if total.lost:
            del answered[total.lost]
            continue
        (site,) = total.sites
        origin, then = sent[site]
        staleness = updates - then
        weights = weights + _weight(plan.study, staleness) * (origin + total.values - weights)
        updates += 1
        answered[site] += 1
        progress = median_low(answered.values())
        if len(checkpoints) < min(progress * rounds.count // releases, rounds.count - 1):
            checkpoints.append(weights)
        # A straggler's next answer would come after the others' last, and all would wait for it.
        too_late = answered[site] < progress and staleness > (releases - progress) * len(answered)
        if answered[site] < releases and progress < releases and not too_late:
            sent[site] = weights, updates
            asks.add(site, epochs.at(weights))
    # Validation needs every site, so in mid-training it would wait for the slowest.
    for checkpoint in (*checkpoints, weights):
        yield from rounds.finish(checkpoint)


FEDASYNC = Method(
    _phase,
    _train,
    local.check,
    ("mixing", "staleness_exponent"),
    label="asynchronous local training, weighted by staleness",
)
