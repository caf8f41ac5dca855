"""FedAvgM (Hsu et al. 2019): averaging with momentum at the lead, v ← βv + Δ and θ ← θ + ηv."""

import numpy as np

from confide.federation.steps import Plan, Steps
from confide.learning.federating.fedavg import average, averaging
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study
from confide.values import Vector

DEFAULT_MOMENTUM = 0.5


def momentum_of(study: Study) -> float:
    given = study.training.server_momentum
    return DEFAULT_MOMENTUM if given is None else given


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    momentum, rate = momentum_of(plan.study), plan.study.training.server_learning_rate or 1.0
    velocity = np.zeros_like(start.weights)

    def step(change: Vector) -> Vector:
        velocity[:] = momentum * velocity + change
        return rate * velocity

    # Momentum repeats each change 1 / (1 − β) times in all.
    return average(plan, start, rounds, LocalEpochs(plan, start, pace=1 - momentum), step)


FEDAVGM = averaging(
    _train, "server_learning_rate", "server_momentum", label="federated averaging with server momentum"
)
