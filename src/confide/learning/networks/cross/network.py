"""The Deep & Cross Network (Wang et al. 2017): explicit products of features, beside an MLP."""

import torch
from torch import Tensor, nn

from confide.learning.networks.cross.learner import DeepAndCrossLearner
from confide.learning.networks.tabular.network import MLP
from confide.study import Study


class Cross(nn.Module):
    """x' = x₀(x·w) + b + x. Both w and b are linear layers, which the engine clips without forming gradients."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.w, self.b = nn.Linear(width, 1, bias=False), nn.Linear(1, width, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, first: Tensor, rows: Tensor) -> Tensor:
        return first * self.w(rows) + self.b(torch.ones_like(rows[:, :1])) + rows  # type: ignore[no-any-return]


class DeepAndCross(MLP):
    """The last cross layer's x is x₀ plus what the layers added, and x₀ already has the linear path."""

    last_layers = (*MLP.last_layers, "crossed")

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        self.cross = nn.ModuleList(Cross(inputs) for _ in range(DeepAndCrossLearner.of(study).cross))
        self.crossed = nn.Linear(inputs, len(study.heads), bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        # At about unit length, so that products of products stay small however many the columns. Half of
        # them, the rare levels and the flags for missing values, hardly count toward a row's length.
        first = units = rows * (2 / self.inputs) ** 0.5
        for layer in self.cross:
            units = layer(first, units)
        return super().forward(rows).add(self.crossed(units - first), alpha=self.capacity)
