"""An array for each row, such as a sequence or an image, that is copied only a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_BYTES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Stack:
    """Row i is `data[index[i]]`. `data` may be a memory map, so that memory does not grow with the rows."""

    data: NDArray[Any]
    index: NDArray[np.intp]

    @classmethod
    def of(cls, data: NDArray[Any]) -> Self:
        return cls(data, np.arange(len(data)))

    @classmethod
    def joined(cls, stacks: Sequence[Self]) -> Self:
        if all(stack.data is stacks[0].data for stack in stacks):
            return cls(stacks[0].data, np.concatenate([stack.index for stack in stacks]))
        return cls.of(np.concatenate([stack[:] for stack in stacks]))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.data[self.index[rows]])

    def blank_rows(self) -> int:
        """How many rows are missing altogether."""
        return sum(bool(np.isnan(self.data[row]).all()) for row in self.index)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self.data, self.index[rows])


def taken(arrays: dict[str, Stack], rows: NDArray[np.intp]) -> dict[str, Stack]:
    return {name: stack.take(rows) for name, stack in arrays.items()}


def set_bits(stack: Stack) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The row and the place of each bit that is set, in a stack of packed bits."""
    rows, places = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
    step = max(1, _BYTES_AT_ONCE // stack.data.shape[1])
    for start in range(0, len(stack), step):
        block = stack[start : start + step]
        row, byte = np.nonzero(block)
        which, bit = np.nonzero(np.unpackbits(block[row, byte][:, None], axis=1))
        rows.append(start + row[which])
        places.append(byte[which] * 8 + bit)
    return np.concatenate(rows), np.concatenate(places)
