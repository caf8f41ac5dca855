"""Logistic regression, and beside it a linear support vector machine and an MLP."""

from itertools import pairwise

from torch import Tensor, nn

from confide.errors import ConfideError
from confide.learning.networks.base import Model
from confide.study import Study

DEFAULT_HIDDEN = (32,)


class Logistic(Model):
    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        self.linear = nn.Linear(inputs, len(study.heads))
        nn.init.zeros_(self.linear.weight)

    @classmethod
    def check(cls, study: Study) -> None:
        if study.model.hidden:
            raise ConfideError(
                'model.hidden: a logistic model has no hidden layers. Remove it, or use "mlp".'
            )

    def forward(self, rows: Tensor) -> Tensor:
        return self.linear(rows)  # type: ignore[no-any-return]


class SVM(Logistic):
    """The squared hinge loss. A plain hinge, for an outcome that is rare, is least with no weights at all."""

    curvature = 0.25

    @classmethod
    def check(cls, study: Study) -> None:
        if study.model.hidden:
            raise ConfideError('model.hidden: this SVM is linear. Remove the key, or use "mlp".')

    @staticmethod
    def slopes(logits: Tensor, targets: Tensor) -> Tensor:
        # With the margins at ±2, this touches the cross-entropy's gradient at 0, so the same steps suit it.
        return ((1 - targets) * (2 + logits).relu() - targets * (2 - logits).relu()) / 4


class MLP(Logistic):
    """Hidden layers that add to a linear path, so that a small budget still gives a good linear model."""

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        widths = (inputs, *(study.model.hidden or DEFAULT_HIDDEN))
        self.hidden = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))
        self.output = nn.Linear(widths[-1], len(study.heads), bias=False)

    @classmethod
    def check(cls, study: Study) -> None:
        pass

    def chain(self) -> list[nn.Module]:
        return [*self.hidden, self.output]

    def forward(self, rows: Tensor) -> Tensor:
        units = rows
        for layer in self.hidden:
            units = layer(units).relu()
        return super().forward(rows).add(self.output(units), alpha=self.capacity)
