"""Decision trees whose nodes are a model's weights, so that they are sent, saved and exported like any other."""

import math

import torch
from torch import Tensor, nn

from confide.learning.forests.learner import ForestLearner
from confide.learning.networks.base import Model
from confide.study import Study

# A small leaf whose rows all agree must not give a risk of 0 or 1.
_LEAST_RISK = 0.005
_STEPS_OF_RISK = 2.0**16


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

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        self.shape = ForestLearner.of(study).shape(study)
        size = self.shape.trees, self.shape.nodes
        self.column, self.cut, self.child = (nn.Parameter(torch.zeros(size)) for _ in range(3))
        self.risk = nn.Parameter(torch.zeros(*size, len(study.heads)))

    def forward(self, rows: Tensor) -> Tensor:
        leaves = descend(rows, self.column, self.cut, self.child, self.shape.depth)
        # Whole numbers add up alike in any order. Noise may put one leaf's risk outside [0, 1].
        steps = (self.risk.clamp(-8, 8) * _STEPS_OF_RISK).round().long().flatten(0, 1)
        risk = steps[leaves].sum(1).float() / (_STEPS_OF_RISK * self.shape.trees)
        risk = risk.clamp(_LEAST_RISK, 1 - _LEAST_RISK)
        return (risk / (1 - risk)).log()
