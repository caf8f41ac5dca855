"""The secure generator behind all noise and sampling."""

import math
import os

import numpy as np
import torch
from numpy.typing import NDArray

from confide.sealing.streams import Keystream
from confide.values import Vector


class Randomness:
    """Draws from AES-CTR. Only a simulation or a test passes a `key`."""

    def __init__(self, key: bytes | None = None) -> None:
        self._stream = Keystream(key or os.urandom(32))

    def fork(self) -> "Randomness":
        """An independent generator: how much is drawn from it does not move this one."""
        return Randomness(self._stream.read(32))

    def uniform(self, size: int) -> Vector:
        """Strictly between 0 and 1, to 52 bits."""
        bits = np.frombuffer(self._stream.read(8 * size), "<u8") >> np.uint64(12)
        return np.asarray((bits.view(np.int64) + 0.5) * 2.0**-52)

    def sample(self, count: int, rate: float) -> NDArray[np.intp]:
        """Each number below `count` with chance `rate`. It draws the gaps, so its work follows the sample's size."""
        if rate >= 1:
            return np.arange(count)
        places, random = np.array([-1.0]), self.fork()
        while places[-1] < count:
            gaps = np.ceil(np.log(random.uniform(int(count * rate) + 32)) / np.log1p(-rate))
            places = np.append(places, places[-1] + gaps.cumsum())
        return places[1 : np.searchsorted(places, count)].astype(np.intp)

    def normal(self, size: int) -> Vector:
        """The inverse error function of odd multiples of 2⁻⁵², which are symmetric and never ±1."""
        draws: Vector = (np.frombuffer(self._stream.read(8 * size), "<i8") >> 11 | 1).astype(np.float64)
        draws *= 2.0**-52
        # A second thread, once woken, would spin for far longer than this takes.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        torch.from_numpy(draws).erfinv_()
        torch.set_num_threads(threads)
        draws *= math.sqrt(2)
        return draws
