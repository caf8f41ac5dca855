"""Adam (Kingma and Ba 2015) on a flat vector."""

import numpy as np

from confide.values import Vector

SQUARES_MEMORY = 0.99


class Adam:
    """`floor` damps the step for a gradient that is much smaller than it."""

    def __init__(self, size: int, *, momentum: float, floor: float) -> None:
        self._momentum, self._floor = momentum, floor
        self._mean, self._squares, self._steps = np.zeros(size), np.zeros(size), 0

    def step(self, gradient: Vector, rate: float) -> Vector:
        """How far to move along the gradient."""
        self._steps += 1
        self._mean += (gradient - self._mean) * (1 - self._momentum)
        self._squares += (gradient**2 - self._squares) * (1 - SQUARES_MEMORY)
        size = np.sqrt(self._squares / (1 - SQUARES_MEMORY**self._steps)) + self._floor
        return np.asarray(rate * self._mean / (1 - self._momentum**self._steps) / size)
