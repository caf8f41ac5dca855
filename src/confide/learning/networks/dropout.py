"""Dropout (Srivastava et al. 2014) whose random numbers are an input of the model.

Torch's own generator is neither secret nor repeatable by a simulation's seed. So training hands each row
fresh draws from the site's generator, as the last argument of `forward`; scoring hands it none.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from confide.kernel.randomness import Randomness

if TYPE_CHECKING:
    from torch import Tensor


def dropped(units: Tensor, draws: Tensor | None, rate: float) -> Tensor:
    """`draws` is (rows, units). A sequence, (rows, steps, units), loses the same units at every step."""
    if draws is None:
        return units
    factors = (draws >= rate) / (1 - rate)
    return units * (factors if units.dim() == 2 else factors[:, None])


@dataclass(frozen=True)
class Draws:
    """`width` uniform numbers for each of `rows` rows, drawn anew whenever a row is read."""

    random: Randomness
    rows: int
    width: int

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: Any) -> NDArray[np.float64]:
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        return self.random.uniform(count * self.width).reshape(count, self.width)
