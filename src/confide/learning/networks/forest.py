"""Decision trees whose nodes are a model's weights, so that they are sent, saved and exported like any other."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from confide.errors import ConfideError
from confide.learning.networks.base import Model
from confide.study import Study

MAX_NODES = 1_000_000
MAX_COUNTS = 20_000_000
# A leaf of a few like rows proves no certainty.
_LEAST_RISK = 0.005
_STEPS_OF_RISK = 2.0**16


class Shape(NamedTuple):
    """A node tries `candidates` cuts, unless it has fewer than `min_rows` rows."""

    trees: int
    depth: int
    leaves: int
    candidates: int
    min_rows: int

    @property
    def nodes(self) -> int:
        return 2 * self.leaves - 1


def descend(rows: Tensor, column: Tensor, cut: Tensor, child: Tensor, depth: int) -> Tensor:
    """The node that each row reaches in each tree, counted through all the trees. No value can make it fail.

    The nodes' tensors are (trees, nodes). A row above a node's `cut` goes to the node after its `child`, and any
    other to `child`. A leaf has a `child` of 0.
    """
    trees, nodes = child.shape
    roots = torch.arange(trees)[:, None] * nodes
    child = child.long().clamp(0, nodes - 1)
    divides = (child > 0) & (child < nodes - 1)
    left = (torch.where(divides, child, torch.arange(nodes)) + roots).flatten()
    column, cut = (
        column.long().clamp(0, rows.shape[1] - 1).flatten(),
        cut.masked_fill(~divides, math.inf).flatten(),
    )
    node = roots.T.expand(rows.shape[0], trees)
    for _ in range(depth):
        node = left[node] + (rows.gather(1, column[node]) > cut[node]).long()
    return node


class Forest(Model):
    """The logit of the mean `risk` in the leaves that a row reaches."""

    own_keys = ("trees", "depth", "leaves", "candidates", "min_rows", "cuts")

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        self.shape = self.shape_of(study)
        size = self.shape.trees, self.shape.nodes
        self.column, self.cut, self.child = (nn.Parameter(torch.zeros(size)) for _ in range(3))
        self.risk = nn.Parameter(torch.zeros(*size, len(study.heads)))

    @classmethod
    def shape_of(cls, study: Study) -> Shape:
        given, usual = study.model, cls._usual(study)
        depth = given.depth or usual.depth
        most = usual.leaves if study.privacy.exact else MAX_NODES
        return Shape(
            given.trees or usual.trees,
            depth,
            min(2**depth, given.leaves or most),
            given.candidates or usual.candidates,
            given.min_rows or usual.min_rows,
        )

    @classmethod
    def _usual(cls, study: Study) -> Shape:
        candidates = max(4, round(math.sqrt(len(study.features))))
        return Shape(50, 16, 512, candidates, 5) if study.privacy.exact else Shape(200, 4, 0, 1, 0)

    @classmethod
    def check(cls, study: Study) -> None:
        for name in study.vectors:
            raise ConfideError(
                f'features.{name}: a {study.model.kind} takes numbers and levels only. Remove it, or use "mlp".'
            )
        blind = () if study.privacy.exact else ("leaves", "candidates", "min_rows")
        for key in study.model.model_dump(exclude_defaults=True).keys() - {"kind"}:
            if key not in cls.own_keys:
                raise ConfideError(f"model.{key}: a {study.model.kind} has no such setting. Remove it.")
            if key in blind:
                raise ConfideError(
                    f"model.{key}: under differential privacy the cuts are drawn without a look at the records, "
                    "down to the full `depth`. Remove the key, or make the study exact."
                )
        shape = cls.shape_of(study)
        counts = 2 * len(study.heads) * shape.trees * shape.leaves * (shape.candidates + 1)
        if shape.trees * shape.nodes > MAX_NODES or counts > MAX_COUNTS:
            raise ConfideError(
                f"model: it may have {shape.trees * shape.nodes:,} nodes and {counts:,} counts a round; the limits "
                f"are {MAX_NODES:,} and {MAX_COUNTS:,}. Lower `trees`, `depth`, `leaves` or `candidates`."
            )

    def forward(self, rows: Tensor) -> Tensor:
        leaves = descend(rows, self.column, self.cut, self.child, self.shape.depth)
        # Whole numbers add up alike in any order. Noise may put one leaf's risk outside [0, 1].
        steps = (self.risk.clamp(-8, 8) * _STEPS_OF_RISK).round().long().flatten(0, 1)
        risk = steps[leaves].sum(1).float() / (_STEPS_OF_RISK * self.shape.trees)
        risk = risk.clamp(_LEAST_RISK, 1 - _LEAST_RISK)
        return (risk / (1 - risk)).log()


class Tree(Forest):
    """A forest of one. With no others to average with, it tries more cuts and stops sooner."""

    @classmethod
    def _usual(cls, study: Study) -> Shape:
        candidates = min(2000, max(64, 8 * len(study.features)))
        return Shape(1, 5, 512, candidates, 40) if study.privacy.exact else Shape(1, 4, 0, 1, 0)

    @classmethod
    def check(cls, study: Study) -> None:
        if study.model.trees:
            raise ConfideError('model.trees: a tree is one. Remove the key, or use kind = "forest".')
        super().check(study)
