"""Tuning the peer of tradeoff.py, on folds of the training rows.

Opacus is too slow to try thousands of settings, so the search runs the same DP-SGD in NumPy, and `tune` first
checks that the two agree. No reported figure comes from it.
"""

import math
import random
import sys
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor
from tradeoff_peer import Round, Rows, Settings, fedavg, joined, optimizer_of, standardised

from confide.kernel.accounting import noise_for

CHOICES = {
    "hidden": (0, 0, 16),
    "scale_levels": (False, True),
    "optimizer": ("sgd", "momentum", "adam"),
    "clip": (0.125, 0.25, 0.5, 1, 2, 4, 8, 16),
    "batches": (1, 1, 2, 4, 8, 16, 32),
    "epochs": (1, 1, 2, 4),
    "rounds": (2, 5, 10, 20, 40, 80),
    "power": (1, 1.5, 2),
    "averaged": (False, True),
}
MOST_STEPS, MOST_EPOCHS, FOLDS = 200, 80, 5
# For each ε: settings drawn afresh, and then generations of settings near the best so far.
DRAWN, GENERATIONS, NEAR = 32, 3, 14
# Successive halving: how many settings go on, and to how many runs.
RUNGS = ((8, 3), (4, 5), (2, 10))


def clipped_sum(weights: np.ndarray, site: Rows, squares: np.ndarray, settings: Settings) -> np.ndarray:
    """A dense layer's gradient for one row is an outer product, whose norm is that of its two factors."""
    rows, hidden = site.features, settings.hidden
    units, outputs = rows, weights
    if hidden:
        first, biases, outputs = np.split(weights, [hidden * rows.shape[1], hidden * (rows.shape[1] + 1)])
        units = np.tanh(rows @ first.reshape(hidden, -1).T + biases)
        back = (1 - units**2) * outputs[:-1]
        squares = squares * np.einsum("ij,ij->i", back, back) + np.einsum("ij,ij->i", units, units) + 1
    errors = (1 + np.tanh((units @ outputs[:-1] + outputs[-1]) / 2)) / 2 - site.labels
    errors /= np.maximum(1, np.abs(errors) * np.sqrt(squares) / settings.clip)
    inner = [((back.T * errors) @ rows).ravel(), errors @ back] if hidden else []
    return np.concatenate([*inner, errors @ units, errors.sum(keepdims=True)])


def in_numpy(settings: Settings, sites: Sequence[Rows], noise: float) -> Round:
    draws, weights = np.random.default_rng(torch.initial_seed()), torch.empty(0)
    optimizer = optimizer_of(settings, [weights])
    squares = [np.einsum("ij,ij->i", site.features, site.features) + 1 for site in sites]
    expected = torch.tensor([[len(site.labels) / settings.batches] for site in sites])

    def total(own: np.ndarray, site: Rows, squares: np.ndarray) -> np.ndarray:
        if settings.batches == 1:
            return clipped_sum(own, site, squares, settings)
        batch = np.flatnonzero(draws.random(len(squares)) < 1 / settings.batches)
        return clipped_sum(own, site.take(batch), squares[batch], settings)

    def one_round(shared: Tensor) -> Tensor:
        weights.data = shared.repeat(len(sites), 1)
        for _ in range(settings.batches * settings.epochs):
            sums = torch.from_numpy(np.array(list(map(total, weights.numpy(), sites, squares))))
            weights.grad = (sums + noise * settings.clip * torch.randn_like(sums)) / expected
            optimizer.step()
        return weights

    return one_round


def rough_noise(settings: Settings, epsilon: float, delta: float) -> float:
    """By the central limit theorem for DP-SGD, as Opacus's calibration takes longer than many runs."""
    whole = noise_for(epsilon, delta) * math.sqrt(settings.steps) / settings.batches
    return whole if settings.batches == 1 else math.log1p(whole**-2) ** -0.5


def reach(settings: Settings) -> float:
    """About how far the weights can travel. Holding it lets one setting change without spoiling the rate."""
    step = {"sgd": settings.clip, "momentum": 10 * settings.clip, "adam": 20}[settings.optimizer]
    return settings.learning_rate * settings.steps * step


def varied(draws: random.Random, near: Settings | None = None) -> Settings:
    while True:
        changed = draws.sample(list(CHOICES), draws.randint(0, 3)) if near else CHOICES
        kept = near._asdict() if near else {}
        new = Settings(**kept | {key: draws.choice(CHOICES[key]) for key in changed} | {"learning_rate": 1})
        if new.steps <= MOST_STEPS and new.epochs * new.rounds <= MOST_EPOCHS:
            wanted = reach(near) * draws.lognormvariate(0, 0.6) if near else 10 ** draws.uniform(0, 2.5)
            return new._replace(learning_rate=float(f"{wanted / reach(new):.2g}"))


def search(score: Callable[[Settings, int], float], known: list[Settings], draws: random.Random) -> Settings:
    def ranked(pool: list[Settings], runs: int) -> list[Settings]:
        return sorted(dict.fromkeys(pool), key=lambda each: -sum(score(each, run) for run in range(runs)))

    pool = ranked([*known, *(varied(draws) for _ in range(DRAWN))], 1)
    for _ in range(GENERATIONS):
        parents = ranked(pool[: RUNGS[0][0]], RUNGS[0][1])[:3]
        pool = ranked([*pool, *(varied(draws, draws.choice(parents)) for _ in range(NEAR))], 1)
    pool = [*parents, *pool]
    for kept, runs in RUNGS:
        pool = ranked(list(dict.fromkeys(pool))[:kept], runs)
    return pool[0]


def check_against_opacus(sites: Sequence[Rows]) -> None:
    *own, new = standardised(sites, sites[0], scale_levels=False)
    for hidden, optimizer in (0, "momentum"), (16, "sgd"):
        settings = Settings(hidden, False, optimizer, 0.3, 1, 1, 2, 2, 2, True)
        ours, theirs = fedavg(settings, own, new, 0, 0, in_numpy), fedavg(settings, own, new, 0, 0)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def tune(
    sites: Sequence[Rows], people: Sequence[np.ndarray], epsilons: Sequence[float], delta: float
) -> dict[float, Settings]:
    """The best settings for each ε. `people` numbers the person of each site's rows, for the folds."""
    check_against_opacus(sites)

    @cache
    def fold(number: int, scale_levels: bool) -> list[Rows]:
        pairs = [(site, own % FOLDS == number) for site, own in zip(sites, people, strict=True)]
        training = [site.take(~out) for site, out in pairs if not out.all()]
        return standardised(
            training, joined([site.take(out) for site, out in pairs]), scale_levels=scale_levels
        )

    @cache
    def auc(epsilon: float, settings: Settings, run: int) -> float:
        *training, new = fold(run % FOLDS, settings.scale_levels)
        # The noise shrinks with the rows, so that a mean gradient is as noisy as it will be on all of them.
        noise = rough_noise(settings, epsilon, delta) * (1 - 1 / FOLDS)
        scores = fedavg(settings, training, new, noise, 1000 + run, in_numpy)
        groups = scores[new.labels == 1], scores[new.labels == 0]
        return mannwhitneyu(*groups).statistic / math.prod(map(len, groups))

    def mean(epsilon: float, settings: Settings) -> float:
        return np.mean([auc(epsilon, settings, run) for run in range(RUNGS[-1][1])])

    draws, winners = random.Random(0), []
    for epsilon in sorted(epsilons, reverse=True):
        winners.append(search(lambda each, run, at=epsilon: auc(at, each, run), winners, draws))
    best = {}
    for epsilon in epsilons:
        # A later search may have found what suits this ε better too.
        finalists = sorted(
            dict.fromkeys(winners), key=lambda each: -sum(auc(epsilon, each, run) for run in range(FOLDS))
        )
        best[epsilon] = max(finalists[:2], key=lambda each: mean(epsilon, each))
        print(
            f"ε = {epsilon}: {mean(epsilon, best[epsilon]):.4f} on the folds, {best[epsilon]}",
            file=sys.stderr,
        )
    return best
