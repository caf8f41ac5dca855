"""Confidence bounds, each wrong with a chance of `risk` at most, and the ε that they imply.

They call SciPy and `dp-accounting` themselves, since the product's accounting is under audit too.
"""

import math

import dp_accounting as dp
import numpy as np
from numpy.typing import NDArray
from scipy import stats

from confide.values import Vector

# A canary that stands this many standard deviations out is as good as published.
MOST_MU = 100.0


def least_mean(differences: Vector, step: float, risk: float) -> float:
    """Student's bound. Values on a grid can all round alike, so the spread counts as half a step or more."""
    spread, count = max(differences.std(ddof=1), step / 2), len(differences)
    return float(differences.mean() - stats.t.isf(risk, count - 1) * spread / math.sqrt(count))


def most_noise(draws: NDArray[np.float64], risk: float) -> float:
    """The χ² bound on the standard deviation that the columns share. One that never varies is no draw."""
    varying = draws[:, np.ptp(draws, axis=0) > 0]
    squares = np.square(varying - varying.mean(axis=0)).sum()
    return math.sqrt(squares / stats.chi2.ppf(risk, varying[1:].size)) if squares else 0.0


def epsilon_of(mu: float, delta: float) -> float:
    """The ε of a Gaussian release that one patient moves by `mu` standard deviations."""
    return float(dp.get_epsilon_gaussian(1 / min(mu, MOST_MU), delta)) if mu else 0.0


def mu_of(epsilon: float, delta: float) -> float:
    return 1 / float(dp.get_sigma_gaussian(epsilon, delta))


def least_epsilon_of_guesses(
    truth: NDArray[np.bool_], said: NDArray[np.bool_], delta: float, risk: float
) -> float:
    """From Clopper-Pearson bounds on how often a yes is said of a yes, and of a no."""
    if truth.all() or not truth.any():
        return 0.0
    hits, false_alarms = (
        stats.binomtest(int(own.sum()), len(own)).proportion_ci(1 - risk)
        for own in (said[truth], said[~truth])
    )
    return math.log(max(1.0, (hits.low - delta) / false_alarms.high))
