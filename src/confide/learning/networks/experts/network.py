"""A contrastive extractor under a multi-gate mixture of experts, in the style of FMTLJD (Huang et al. 2023).

Each outcome has its own gate and tower, so sites that each know one outcome still train the same experts.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from confide.learning.networks.experts.learner import EXPERT_WIDTH, TOWER_WIDTH, ExpertsLearner
from confide.learning.networks.tabular.network import Logistic
from confide.study import Study

_TEMPERATURE = 0.5


class Experts(Logistic):
    """In training, `draws` makes two noisy views of a row, and a last output is their contrastive loss."""

    block = 128
    last_layers = ("linear", "towers")

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        settings = ExpertsLearner.of(study)
        widths, self.count = (inputs, *settings.hidden), settings.experts
        self.extractor = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))
        self.experts = nn.Linear(widths[-1], EXPERT_WIDTH * self.count)
        self.gates = nn.ModuleList(nn.Linear(widths[-1], self.count, bias=False) for _ in study.outcomes)
        self.towers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(EXPERT_WIDTH, TOWER_WIDTH),
                nn.ReLU(),
                nn.Linear(TOWER_WIDTH, len(outcome.heads(name)), bias=False),
            )
            for name, outcome in study.outcomes.items()
        )
        self.contrast, self.view_noise = settings.contrast, settings.view_noise
        self.random_inputs = 2 * inputs
        self.pace = min(0.5, 4 / math.sqrt(inputs))

    def forward(self, rows: Tensor, draws: Tensor | None = None) -> Tensor:
        view, other = (rows, None) if draws is None else (self._noisy(rows, own) for own in draws.chunk(2, 1))
        embedding = self._embedded(view)
        opinions = self.experts(embedding).relu().unflatten(1, (-1, self.count))
        towers = [
            tower(_dot(opinions, gate(embedding).contiguous().softmax(1)[:, None]))
            for gate, tower in zip(self.gates, self.towers, strict=True)
        ]
        logits = self.linear(rows) + torch.cat(towers, 1)
        if other is None:
            return logits  # type: ignore[no-any-return]
        return torch.cat([logits, self.contrast * self._contrastive_loss(embedding, other)[:, None]], 1)

    def _noisy(self, rows: Tensor, draws: Tensor) -> Tensor:
        gaussian = (2 * draws - 1).clamp(-1 + 1e-6, 1 - 1e-6).erfinv() * math.sqrt(2)
        return rows + gaussian * (self.view_noise * (_dot(rows, rows) / rows.shape[1]).sqrt())[:, None]

    def _embedded(self, units: Tensor, *, key: bool = False) -> Tensor:
        for place, layer in enumerate(self.extractor):
            # Calling `forward` skips the engine's hooks, which would count a key's pass as a second use of the layer.
            units = (layer.forward if key else layer)(units.relu() if place else units)
        return units

    def _contrastive_loss(self, embedding: Tensor, other: Tensor) -> Tensor:
        """InfoNCE (van den Oord et al. 2018), with no gradient through the keys.

        Other patients cannot be the negatives, because one patient would then change all their gradients. So the
        negative is the patient's own second view, with its columns shifted by one.
        """
        with torch.no_grad():
            positive, negative = (_unit(self._embedded(view, key=True)) for view in (other, other.roll(1, 1)))
        return functional.softplus(_dot(_unit(embedding), negative - positive) / _TEMPERATURE)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """Each row's terms lie side by side in memory, so that all rows add them in the same order."""
    return (left * right).contiguous().sum(-1)


def _unit(vectors: Tensor) -> Tensor:
    vectors = vectors.contiguous()
    return vectors / (_dot(vectors, vectors) + 1e-6).sqrt()[:, None]
