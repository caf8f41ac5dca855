"""A contrastive extractor under a multi-gate mixture of experts, in the style of FMTLJD (Huang et al. 2023).

Each outcome has its own gate and tower, so sites that each know one outcome still train the same experts.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from confide.errors import ConfideError
from confide.learning.networks.tabular import Logistic
from confide.study import Study

DEFAULT_HIDDEN, DEFAULT_EXPERTS = (64, 32), 4
DEFAULT_CONTRAST, DEFAULT_VIEW_NOISE = 0.1, 0.3
_EXPERT_WIDTH, _TOWER_WIDTH = 16, 8
_TEMPERATURE = 0.5


class Experts(Logistic):
    """In training, `draws` makes two noisy views of a row, and a last output is their contrastive loss."""

    block = 128
    last_layers = ("linear", "towers")
    own_keys = ("experts", "contrast", "view_noise")

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        settings = study.model
        widths, self.count = (
            (inputs, *(settings.hidden or DEFAULT_HIDDEN)),
            settings.experts or DEFAULT_EXPERTS,
        )
        self.extractor = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))
        self.experts = nn.Linear(widths[-1], _EXPERT_WIDTH * self.count)
        self.gates = nn.ModuleList(nn.Linear(widths[-1], self.count, bias=False) for _ in study.outcomes)
        self.towers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(_EXPERT_WIDTH, _TOWER_WIDTH),
                nn.ReLU(),
                nn.Linear(_TOWER_WIDTH, len(outcome.heads(name)), bias=False),
            )
            for name, outcome in study.outcomes.items()
        )
        self.contrast = DEFAULT_CONTRAST if settings.contrast is None else settings.contrast
        self.view_noise = DEFAULT_VIEW_NOISE if settings.view_noise is None else settings.view_noise
        self.draws = 2 * inputs
        self.pace = min(0.5, 4 / math.sqrt(inputs))

    @classmethod
    def check(cls, study: Study) -> None:
        if study.model.dropout:
            raise ConfideError("model.dropout: `experts` has `view_noise` in its place. Remove it.")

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
            # Past the layer's hooks, the engine does not take a key's pass for a second use.
            units = (layer.forward if key else layer)(units.relu() if place else units)
        return units

    def _contrastive_loss(self, embedding: Tensor, other: Tensor) -> Tensor:
        """InfoNCE with no gradient through the keys. Other patients cannot be the negatives, or one would move
        all their gradients. So the negative is the patient's own other view, with its columns out of place.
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
