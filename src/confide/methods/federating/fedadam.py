"""Averaging with Adam at the lead, which takes the mean change for a negative gradient."""

from itertools import count

import numpy as np

from confide.methods.federating.fedavg import average, averaging
from confide.methods.federating.fedavgm import momentum_of
from confide.methods.federating.local import DEFAULT_ROUNDS, LocalEpochs
from confide.methods.rounds import Rounds
from confide.methods.start import Start
from confide.methods.steps import Plan, Steps
from confide.values import Vector

DEFAULT_RATE = 0.2
SQUARES_MEMORY = 0.99
# Changes well below this are not blown up to a full step: under DP they are mostly noise.
ADAPTIVITY = 0.1


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    momentum = momentum_of(plan.study)
    rate = plan.study.training.server_learning_rate or DEFAULT_RATE * (DEFAULT_ROUNDS / rounds.count) ** 0.5
    mean, squares, steps = np.zeros_like(start.weights), np.zeros_like(start.weights), count(1)

    def step(change: Vector) -> Vector:
        number = next(steps)
        mean[:] += (change - mean) * (1 - momentum)
        squares[:] += (change**2 - squares) * (1 - SQUARES_MEMORY)
        size = np.sqrt(squares / (1 - SQUARES_MEMORY**number)) + ADAPTIVITY
        return np.asarray(rate * mean / (1 - momentum**number) / size)

    return average(plan, start, rounds, LocalEpochs(plan, start), step)


FEDADAM = averaging(_train, "server_learning_rate", "server_momentum")
