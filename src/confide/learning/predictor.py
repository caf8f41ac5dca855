"""Everything that turns features into probabilities, as one value."""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit

from confide.learning.networks.building import build, trainable
from confide.learning.preprocessing.transform import Transform
from confide.study import Study
from confide.study.search import MAX_FOLDS
from confide.values import Floats, Value

if TYPE_CHECKING:
    from confide.kernel.clipping.blocks import Forward, Rows
    from confide.learning.networks.base import Model

LOGIT_LIMIT = 30.0


class Predictor(Value):
    """The preprocessing, the model's flat weights, and each head's calibration: slope × logit + offset.

    In cross-validation a site scores the patients of each of `folds` by its entry in `by_fold`.
    """

    transform: Transform
    capacity: float = Field(ge=0, le=1)
    weights: Floats
    slope: Floats
    offset: Floats
    folds: tuple[int, ...] = ()
    by_fold: tuple[Predictor, ...] = ()

    def check(self, study: Study) -> None:
        self.transform.check(study)
        if self.weights.shape != (sum(p.numel() for p in trainable(self._forward(study).module)),):
            raise ValueError("the weights do not fit the study's model")
        if not self.slope.shape == self.offset.shape == (len(study.heads),):
            raise ValueError("the calibration does not fit the study's outcomes")
        if not len(set(self.folds)) == len(self.folds) <= MAX_FOLDS or any(
            each.folds for each in self.by_fold
        ):
            raise ValueError("the folds' models are repeated, nested or too many")
        for _, predictor in zip(self.folds, self.by_fold, strict=True):
            predictor.check(study)

    def without_folds(self) -> Predictor:
        return self.but(folds=(), by_fold=())

    def module(self, study: Study) -> Model:
        """A new model with these weights."""
        module = build(study, self.transform.width, self.capacity)
        self._load(module)
        return module.eval()

    def random_inputs(self, study: Study) -> int:
        """How many random numbers a row takes in training."""
        return cast("Model", self._forward(study).module).random_inputs

    def logits(self, study: Study, inputs: NDArray[np.float32], *arrays: Rows) -> NDArray[np.float64]:
        """Calibrated logits of preprocessed rows: finite, whatever the weights."""
        forward = self._forward(study)
        self._load(cast("Model", forward.module))
        # Windows keep their days, whether or not this model takes them.
        taken = arrays[: len(study.array_shapes)]
        logits = np.nan_to_num(forward(inputs, *taken)) * self.slope.astype(np.float64) + self.offset
        return np.asarray(logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT))

    def probabilities(
        self, study: Study, features: NDArray[np.float64], *arrays: Rows
    ) -> NDArray[np.float64]:
        return probabilities_from(study, self.logits(study, self.transform.apply(study, features), *arrays))

    def _forward(self, study: Study) -> Forward:
        return _forward(study, self.transform.width, self.capacity, threading.get_ident())

    def _load(self, module: Model) -> None:
        module.adopt(self.transform)
        start = 0
        for parameter in trainable(module):
            piece = self.weights[start : (start := start + parameter.numel())]
            parameter.data.copy_(parameter.new_tensor(piece, device="cpu").view_as(parameter))


def probabilities_from(study: Study, logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """One column for each head. The probability of reaching a band never exceeds that of reaching the band below."""
    probabilities = np.asarray(expit(logits))
    for index in range(1, len(study.heads)):
        if study.heads[index].outcome == study.heads[index - 1].outcome:
            np.minimum(probabilities[:, index], probabilities[:, index - 1], out=probabilities[:, index])
    return probabilities


@lru_cache(maxsize=4)
def _forward(study: Study, inputs: int, capacity: float, thread: int) -> Forward:
    from confide.kernel.clipping.blocks import Forward

    module = build(study, inputs, capacity)
    return Forward(module, module.example, module.block)
