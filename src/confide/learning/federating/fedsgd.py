"""FedSGD (McMahan et al. 2017): one gradient step a round, on all patients. Each site adds a share of the noise."""

import math

from confide.errors import ConfideError
from confide.federation.steps import Ask, Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning.federating.gradient import Gradient
from confide.learning.federating.method import TRAINING_SHARE, Method
from confide.learning.federating.optimizer import Optimizer
from confide.learning.federating.relevance import Relevance
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study


def _phase(study: Study) -> Phase:
    usual = 50 if study.privacy.exact else 30 if study.privacy.epsilon > 2 else 20
    return Phase(Gradient, "train", TRAINING_SHARE, releases=study.training.rounds or usual)


def _train(plan: Plan, start: Start, rounds: Rounds) -> Steps[None]:
    weights, optimizer = start.weights, Optimizer(start, rounds.count, plan.study.training.learning_rate)
    relevance = Relevance(plan.study, start)
    for _ in range(rounds.count):
        total = yield Ask(
            "training", Gradient(predictor=start.at(weights), balance=start.balance, clip=start.clip)
        )
        mass = start.mass * len(total.sites) / start.sites
        weights = optimizer.apply(weights, total.values / mass)
        yield from rounds.finish(relevance.sift(weights, total.noise / mass / math.sqrt(rounds.count)))


def _check(study: Study) -> None:
    for key in ("local_epochs", "batch_size"):
        if getattr(study.training, key):
            raise ConfideError(
                f"training.{key}: fedsgd takes one step a round on all patients. "
                'Remove the key, or set method = "fedavg".'
            )


FEDSGD = Method(_phase, _train, _check, label="federated gradient descent")
