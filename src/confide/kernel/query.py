"""What every query states: its computation, its bound per patient and its privacy event."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from confide.kernel import accounting
from confide.kernel.patients.parts import Part
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.sums import Grid
from confide.study import Study
from confide.values import Value, Vector

EXACT_GRID = Grid(2.0**-28, wide=True)
# One word a value is enough when this many patients, all pulling the same way, still fit in it.
_PATIENTS_IN_A_WORD = 2**26


@dataclass(frozen=True)
class Terms:
    """The public terms of one release, which the site and the lead each work out for themselves.

    The noise multiplier is 0 in an exact study. Local training takes an epoch in `batches` steps.
    """

    study: Study
    noise_multiplier: float
    sites: int
    batches: int = 1


class Query(Value):
    """A sum over one part's patients.

    Adding or removing a patient, with all their rows, moves `total` by at most `bound` in Euclidean norm.
    That must hold, and `total` must not fail, for any records and for any field values that `check` passes:
    the fields come from the lead. An exact study has no bound, and its rows each weigh 1.
    """

    # What leaves the site, in words for the steward.
    releases: ClassVar[str]
    # Whether the answer is one Gaussian release, as opposed to many steps on samples.
    one_step: ClassVar[bool] = True

    def check(self, study: Study) -> None:
        """Raise ValueError unless the fields fit the study. It sees no record."""

    @abstractmethod
    def size(self, study: Study) -> int: ...

    @abstractmethod
    def bound(self, study: Study) -> float: ...

    @abstractmethod
    def total(self, part: Part, random: Randomness) -> Vector: ...

    @classmethod
    def event(cls, terms: Terms) -> accounting.Event:
        return accounting.gaussian(terms.noise_multiplier)

    def site_noise(self, terms: Terms) -> float:
        """One site's share: the sites that do not collude add up to the full noise."""
        honest = max(1, terms.sites - terms.study.privacy.colluding_sites)
        return terms.noise_multiplier * self.bound(terms.study) / math.sqrt(honest)

    def answer(self, part: Part, terms: Terms, random: Randomness) -> Vector:
        total = self.total(part, random.fork())
        return total + self.site_noise(terms) * random.normal(len(total)) if terms.noise_multiplier else total

    def grid(self, terms: Terms) -> Grid:
        return grid_for(self.site_noise(terms), self.bound(terms.study))


def grid_for(noise: float, per_patient: float) -> Grid:
    if noise == 0:
        return EXACT_GRID
    # The parties must agree on it exactly, and two computers may differ in the last bits of the noise.
    stated = float(f"{noise:.4g}")
    step = stated / 16
    return Grid(step, wide=step * 2**31 < per_patient * _PATIENTS_IN_A_WORD, noise=stated)


def patients_by_group(patient: NDArray[np.intp], group: NDArray[np.intp], groups: int) -> NDArray[np.intp]:
    """How many patients have a row in each group."""
    return np.bincount(np.unique(patient * groups + group) % groups, minlength=groups)
