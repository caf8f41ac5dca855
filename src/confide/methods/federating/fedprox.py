"""FedProx: averaging, with a penalty that keeps each site near the round's model."""

from confide.methods.federating.fedavg import average, averaging
from confide.methods.federating.local import LocalEpochs
from confide.methods.rounds import Rounds
from confide.methods.start import Start
from confide.methods.steps import Plan, Steps


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    # The default penalty curves half as much as the loss, whatever the prevalence.
    given = plan.study.training.proximal
    proximal = start.curvature / 2 if given is None else given
    return average(plan, start, rounds, LocalEpochs(plan, start, proximal=proximal))


FEDPROX = averaging(_train, "proximal")
