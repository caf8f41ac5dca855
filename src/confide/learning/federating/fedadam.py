"""FedAdam (Reddi et al. 2021): the lead runs Adam, with the sites' mean change as the negative gradient."""

from confide.federation.steps import Plan, Steps
from confide.learning.federating.adam import Adam
from confide.learning.federating.fedavg import average, averaging
from confide.learning.federating.fedavgm import momentum_of
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study.settings import LOCAL_ROUNDS

DEFAULT_RATE = 0.2
# Changes well below this are not blown up to a full step: under DP they are mostly noise.
ADAPTIVITY = 0.1


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    rate = plan.study.training.server_learning_rate or DEFAULT_RATE * (LOCAL_ROUNDS / rounds.count) ** 0.5
    adam = Adam(len(start.weights), momentum=momentum_of(plan.study), floor=ADAPTIVITY)
    return average(plan, start, rounds, LocalEpochs(plan, start), lambda change: adam.step(change, rate))


FEDADAM = averaging(
    _train, "server_learning_rate", "server_momentum", label="federated averaging with Adam at the server"
)
