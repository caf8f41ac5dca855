"""The size of a forest, and its limits."""

from typing import NamedTuple

MAX_NODES = 1_000_000
MAX_COUNTS = 20_000_000


class TreeLimits(NamedTuple):
    """A node tries `candidates` cuts, unless it has fewer than `min_rows` rows."""

    trees: int
    depth: int
    leaves: int
    candidates: int
    min_rows: int

    @property
    def nodes(self) -> int:
        return 2 * self.leaves - 1
