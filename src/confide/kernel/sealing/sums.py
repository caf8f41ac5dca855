"""Sealing one site's vector, and opening the sum of a whole cohort's.

A site rounds its vector to a public grid, appends a keyed check, adds pairwise masks and encrypts. The masks
cancel only when every site of the cohort answered the same request under the same keys and on the same
grid, so the key opens the total and nothing less. The check tells that total from any other bytes.
"""

import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from confide.kernel.sealing import ckks
from confide.kernel.sealing.identity import Card, Identity
from confide.kernel.sealing.streams import Keystream, derive, digest
from confide.values import Value, Vector, pack

# 500 sites at the first limit still sum inside 64 bits. The lead refuses a total past the second.
_SITE_LIMIT, _TOTAL_LIMIT = 2.0**54, 2**56


class BrokenSum(Exception):
    """The bytes are not the sum of one answer from each site, or that sum overflowed."""


class RunKeys(Value):
    """The group key and the CKKS secret: made by the lead for one run, and known to its sites. The hub has neither."""

    group: bytes = Field(min_length=32, max_length=32, repr=False)
    secret: bytes = Field(max_length=100_000, repr=False)

    @classmethod
    def fresh(cls) -> Self:
        return cls(group=os.urandom(32), secret=ckks.new_key())

    @cached_property
    def cipher(self) -> ckks.Key:
        return ckks.Key(self.secret)

    @cached_property
    def fingerprint(self) -> bytes:
        return digest(self.group, self.secret)


@dataclass(frozen=True)
class Grid:
    """Values travel as multiples of `step`, in one 32-bit word each or, if `wide`, in two.

    `noise` is the standard deviation that each site says it has added to them.
    """

    step: float
    wide: bool = False
    noise: float = 0.0

    @property
    def ring(self) -> np.dtype[Any]:
        return np.dtype("<u8" if self.wide else "<u4")

    @property
    def tags(self) -> int:
        """Enough for a chance of 2⁻⁶⁴: one tag misses a change of 2ᵏ once in 2⁶⁴⁻ᵏ, and k is at most 56, or 32."""
        return 8 if self.wide else 2


@dataclass(frozen=True)
class SealedSum:
    """One sum. `request` is the digest of the whole request, with its cohort and the sites' nonces."""

    keys: RunKeys
    request: bytes
    cohort: Sequence[Card]
    size: int
    grid: Grid

    def seal(self, values: Vector, site: Identity) -> ckks.Blocks:
        steps = np.rint(values / self.grid.step)
        in_range = np.abs(steps) <= _SITE_LIMIT
        integers = np.where(in_range, steps, 0).astype(np.int64)
        tags = self._tags(integers, terms=1)
        if not in_range.all():
            # Refusing here would depend on the records. The lead's check fails instead.
            tags = np.frombuffer(os.urandom(tags.nbytes), "<u8").copy()
        words = integers.astype(self.grid.ring)
        self._mask(tags, words, site)
        return self.keys.cipher.encrypt(np.concatenate([tags.view("<u4"), words.view("<u4")]))

    def open(self, blocks: ckks.Blocks) -> Vector:
        length = 2 * self.grid.tags + self.size * self.grid.ring.itemsize // 4
        try:
            sums = self.keys.cipher.decrypt(blocks, size=length, terms=len(self.cohort))
        except (ValueError, RuntimeError):
            raise BrokenSum from None
        tags, words = _joined(sums[: 2 * self.grid.tags]), sums[2 * self.grid.tags :]
        integers = (
            _joined(words).view(np.int64) if self.grid.wide else words.astype(np.int32).astype(np.int64)
        )
        in_range = (integers > -_TOTAL_LIMIT) & (integers < _TOTAL_LIMIT)
        if not in_range.all() or not np.array_equal(tags, self._tags(integers, terms=len(self.cohort))):
            raise BrokenSum
        return integers.astype(np.float64) * self.grid.step

    @cached_property
    def _context(self) -> bytes:
        # With both keys in it, a lead that deals the sites different keys gets masks that never cancel.
        # With the size and the grid, so does a site that works them out otherwise, and the check then fails.
        return digest(self.request, self.keys.fingerprint, pack((self.size, *astuple(self.grid))))

    def _tags(self, integers: NDArray[np.int64], *, terms: int) -> NDArray[np.uint64]:
        """Secret inner products mod 2⁶⁴, plus a secret constant for each term of the sum."""
        stream = Keystream(derive(self.keys.group, b"check" + self._context))
        extended = np.append(integers, terms).view(np.uint64)
        return np.array(
            [np.frombuffer(stream.read(extended.nbytes), "<u8") @ extended for _ in range(self.grid.tags)]
        )

    def _mask(self, tags: NDArray[np.uint64], words: NDArray[Any], site: Identity) -> None:
        # Each value is masked in its own ring before it is cut into words, so carries tell nothing.
        for other in self.cohort:
            if other.name != site.name:
                key = derive(site.shared_with(other), b"mask" + self._context)
                mask = Keystream(key).read(tags.nbytes + words.nbytes)
                apply = np.add if site.name < other.name else np.subtract
                apply(tags, np.frombuffer(mask, "<u8", self.grid.tags), out=tags)
                apply(words, np.frombuffer(mask, words.dtype, offset=tags.nbytes), out=words)


def _joined(halves: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return halves[0::2] + (halves[1::2] << np.uint64(32))
