"""AvgDiff (Ji et al. 2019): θ ← θ − η · mean(θ − θₖ)."""

from confide.federation.steps import Plan, Steps
from confide.learning.federating.fedavg import average, averaging
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start

DEFAULT_RATE = 0.5


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    rate = plan.study.training.server_learning_rate or DEFAULT_RATE
    epochs = LocalEpochs(plan, start, pace=1 / DEFAULT_RATE)
    return average(plan, start, rounds, epochs, lambda change: rate * change)


AVGDIFF = averaging(_train, "server_learning_rate", label="averaged differences of local training (AvgDiff)")
