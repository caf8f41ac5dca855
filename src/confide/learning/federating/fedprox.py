"""FedProx (Li et al. 2020): averaging, with a penalty that keeps each site near the round's model."""

from confide.federation.steps import Plan, Steps
from confide.learning.federating.fedavg import average, averaging
from confide.learning.federating.local import LocalEpochs
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    # The default penalty curves half as much as the loss, whatever the prevalence.
    given = plan.study.training.proximal
    proximal = start.curvature / 2 if given is None else given
    return average(plan, start, rounds, LocalEpochs(plan, start, proximal=proximal))


FEDPROX = averaging(_train, "proximal", label="federated averaging with a proximal penalty (FedProx)")
