"""Matching the sites' units of one layer to global units, by the posterior that FedMA maximises."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from confide.values import Vector

# The larger, the more readily a unit stands by itself.
GAMMA = 7
_SWEEPS = 3


def gains(
    units: Vector, sums: Vector, held: NDArray[np.intp], sites: int, precision: float, prior: float
) -> Vector:
    """What each of one site's units gains in each place. A place that holds none starts a new global unit.

    `sums` and `held` are the sum and the number of the other sites' units in each place.
    """
    own, theirs, before = precision * units, precision * sums, prior + held * precision
    squares = (theirs**2).sum(axis=1)
    joined = (own**2).sum(axis=1, keepdims=True) + 2 * own @ theirs.T + squares
    rank = np.cumsum(held == 0).clip(min=1)
    popularity = np.where(held, np.log(held.clip(min=1) / (sites - held)), 2 * np.log(GAMMA / sites / rank))
    return np.asarray(joined / (before + precision) - squares / before + popularity)


def match(sites: Sequence[Vector], width: int, sharpness: float) -> tuple[Vector, list[NDArray[np.intp]]]:
    """At most `width` global units, and the place of each site's units. A place that none took is all 0.

    The prior's precision follows from the units' size, and a site's is `sharpness` times that.
    """
    prior = 1 / max(float(np.mean(np.concatenate(sites) ** 2)), math.ulp(1))
    precision = sharpness * prior
    sums, held = np.zeros((width, sites[0].shape[1])), np.zeros(width, np.intp)
    places = [np.zeros(0, np.intp)] * len(sites)
    for sweep in range(_SWEEPS):
        for site, units in enumerate(sites):
            if sweep:
                sums[places[site]] -= units
                held[places[site]] -= 1
                sums[held == 0] = 0
            gained = gains(units, sums, held, len(sites), precision, prior)
            places[site] = linear_sum_assignment(gained, maximize=True)[1]
            sums[places[site]] += units
            held[places[site]] += 1
    return precision * sums / (prior + held * precision)[:, None], places
