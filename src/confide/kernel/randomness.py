"""The secure generator behind all noise and sampling."""

import os

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from confide.kernel.sealing.streams import Keystream
from confide.values import Vector

_RARE, _REDRAWS = 2.0**-20, 45
# So many values stay in the processor's cache.
_AT_ONCE = 2**13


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
            tails = random._tails(random._words(int(count * rate) + 32))
            gaps = np.floor(np.log(tails) / np.log1p(-rate)) + 1
            places = np.append(places, places[-1] + gaps.cumsum())
        return places[1 : np.searchsorted(places, count)].astype(np.intp)

    def normal(self, size: int) -> Vector:
        """By the inverse CDF. It reaches 36σ, and ε = 100 with δ = 10⁻¹² needs 16σ."""
        draws = np.empty(size)
        for start in range(0, size, _AT_ONCE):
            words = self._words(min(_AT_ONCE, size - start))
            np.copysign(ndtri(self._tails(words) / 2), words, out=draws[start : start + _AT_ONCE])
        return draws

    def _words(self, size: int) -> NDArray[np.int64]:
        """Odd, so that they are symmetric about 0."""
        return np.asarray(np.frombuffer(self._stream.read(8 * size), "<i8") | 1)

    def _tails(self, words: NDArray[np.int64], redraws: int = _REDRAWS) -> Vector:
        """The chance of a word further from 0: uniform, with 42 significant bits or more down to 10⁻²⁷⁶.

        A value below `_RARE` has few bits left. It is uniform on that stretch, so it is drawn anew there.
        """
        tails: Vector = np.abs(words ^ -(2**63)) * 2.0**-63
        if redraws and (rare := tails < _RARE).any():
            tails[rare] = _RARE * self._tails(self._words(int(rare.sum())), redraws - 1)
        return tails
