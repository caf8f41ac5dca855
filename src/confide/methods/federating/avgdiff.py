"""AvgDiff (Ji et al. 2019): θ ← θ − η · mean(θ − θₖ)."""

from confide.methods.federating.fedavg import average, averaging
from confide.methods.federating.local import LocalEpochs
from confide.methods.rounds import Rounds
from confide.methods.start import Start
from confide.methods.steps import Plan, Steps

DEFAULT_RATE = 0.5


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    rate = plan.study.training.server_learning_rate or DEFAULT_RATE
    epochs = LocalEpochs(plan, start, pace=1 / DEFAULT_RATE)
    return average(plan, start, rounds, epochs, lambda change: rate * change)


AVGDIFF = averaging(_train, "server_learning_rate")
