"""The peer of tradeoff.py: FedAvg over sites that each run Opacus's DP-SGD, with the whole noise at every site."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from opacus.utils.uniform_sampler import UniformWithReplacementSampler
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

# Opacus's own tolerances are 0.01, which would waste up to a twelfth of the least budget.
TOLERANCE = 0.005


class Rows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(self.features[chosen], self.labels[chosen])


class Settings(NamedTuple):
    """A batch is 1/`batches` of a site, on average. A site weighs its size to the `power`: 1 is plain FedAvg,
    and 2 mutes the small sites, whose models are mostly noise. `averaged` takes the mean of the later rounds.
    """

    hidden: int
    scale_levels: bool
    optimizer: str
    learning_rate: float
    clip: float
    batches: int
    epochs: int
    rounds: int
    power: float
    averaged: bool

    @property
    def steps(self) -> int:
        return self.batches * self.epochs * self.rounds


def joined(sites: Sequence[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*sites, strict=True)))


def standardised(sites: Sequence[Rows], new: Rows, *, scale_levels: bool) -> list[Rows]:
    """The sites and then `new`, by the sites' exact pooled moments. A missing number goes to the mean."""
    pooled = joined(sites).features
    centre, spread = np.nanmean(pooled, axis=0), np.nanstd(pooled, axis=0)
    spread[spread == 0] = 1
    if not scale_levels:
        spread[np.isin(pooled, (0, 1)).all(axis=0)] = 0.5
    return [
        Rows(
            np.nan_to_num((own.features - centre) / spread).astype(np.float32), own.labels.astype(np.float32)
        )
        for own in (*sites, new)
    ]


def network(settings: Settings, width: int) -> nn.Module:
    if settings.hidden:
        return nn.Sequential(nn.Linear(width, settings.hidden), nn.Tanh(), nn.Linear(settings.hidden, 1))
    # A random start would only add to the noise.
    line = nn.Linear(width, 1)
    vector_to_parameters(torch.zeros(width + 1), line.parameters())
    return line


def optimizer_of(settings: Settings, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, settings.learning_rate)
    return torch.optim.SGD(parameters, settings.learning_rate, 0.9 * (settings.optimizer == "momentum"))


def noise_for(settings: Settings, epsilon: float, delta: float) -> float:
    return get_noise_multiplier(
        target_epsilon=epsilon,
        target_delta=delta,
        sample_rate=1 / settings.batches,
        steps=settings.steps,
        accountant="prv",
        epsilon_tolerance=epsilon * TOLERANCE,
        eps_error=epsilon * TOLERANCE,
    )


def check_budget(settings: Settings, noise: float, epsilon: float, delta: float) -> None:
    accountant = PRVAccountant()
    accountant.history = [(noise, 1 / settings.batches, settings.steps)]
    spent = accountant.get_epsilon(delta, eps_error=epsilon * TOLERANCE)
    if not 0.99 * epsilon <= spent <= epsilon:
        raise SystemExit(f"The peer's saved settings spend ε = {spent:.3f}, not {epsilon}. Run with --tune.")


# From the shared weights to each site's after a round, one a row.
Round = Callable[[Tensor], Tensor]


def under_opacus(settings: Settings, sites: Sequence[Rows], noise: float) -> Round:
    """What `make_private` puts together. Batches come straight from tensors, as a DataLoader is far slower."""

    def client(site: Rows) -> Callable[[Tensor], Tensor]:
        features, labels = map(torch.from_numpy, site)
        module = GradSampleModule(network(settings, features.shape[1]))
        optimizer = DPOptimizer(
            optimizer_of(settings, module.parameters()),
            noise_multiplier=noise,
            max_grad_norm=settings.clip,
            expected_batch_size=len(labels) / settings.batches,
        )
        sampler = UniformWithReplacementSampler(
            num_samples=len(labels),
            sample_rate=1 / settings.batches,
            steps=settings.batches * settings.epochs,
        )

        def train(shared: Tensor) -> Tensor:
            vector_to_parameters(shared.clone(), module.parameters())
            for drawn in sampler:
                batch = torch.from_numpy(np.array(drawn, np.int64))
                optimizer.zero_grad()
                logits = module(features.index_select(0, batch))[:, 0]
                nn.functional.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
                optimizer.step()
            return parameters_to_vector(module.parameters()).detach()

        return train

    clients = [client(site) for site in sites]
    return lambda shared: torch.stack([train(shared) for train in clients])


def fedavg(
    settings: Settings,
    sites: Sequence[Rows],
    new: Rows,
    noise: float,
    seed: int,
    engine: Callable[[Settings, Sequence[Rows], float], Round] = under_opacus,
) -> np.ndarray:
    """The trained model's scores for `new`. All rows are already standardised."""
    torch.manual_seed(seed)
    model = network(settings, new.features.shape[1])
    shares = torch.tensor([float(len(site.labels)) for site in sites]) ** settings.power
    one_round = engine(settings, sites, noise)
    history = [parameters_to_vector(model.parameters()).detach()]
    for _ in range(settings.rounds):
        history.append(shares / shares.sum() @ one_round(history[-1]))
    last = history[len(history) // 2 if settings.averaged else -1 :]
    vector_to_parameters(torch.stack(last).mean(0), model.parameters())
    return model(torch.from_numpy(new.features)).detach().numpy()[:, 0]
