"""The gradient of the loss, clipped patient by patient."""

import math
import threading
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from confide.kernel.clipping.blocks import Rows
from confide.kernel.clipping.engine import Batch, Engine
from confide.kernel.patients.parts import Part
from confide.kernel.query import Query
from confide.kernel.randomness import Randomness
from confide.learning.networks.building import build
from confide.learning.networks.dropout import Draws
from confide.learning.predictor import Predictor
from confide.learning.preprocessing.balance import Balance, training_rows
from confide.study import Study
from confide.values import Vector

# Room for the float32 rounding of a row's own norm, and for that of the sum, which `Engine.clipped_sum` bounds.
_ROUNDING_ROOM = 0.99


class Gradient(Query):
    """Each of a patient's k rows, added ones included, is clipped to `clip` / k."""

    releases = "the sum of the patients' clipped gradients"
    predictor: Predictor
    balance: Balance
    clip: float = Field(ge=1e-3, le=1e4)

    def check(self, study: Study) -> None:
        self.predictor.check(study)
        prototype = self.balance.prototype
        if prototype is not None and prototype.shape != (self.predictor.transform.width,):
            raise ValueError("the prototype does not fit the preprocessing")

    def size(self, study: Study) -> int:
        return len(self.predictor.weights)

    def bound(self, study: Study) -> float:
        return self.clip

    def total(self, part: Part, random: Randomness) -> Vector:
        batch, _ = self._rows(part, random)
        return self._engine(part).clipped_sum(batch)

    def _engine(self, part: Part, block: int | None = None) -> Engine:
        """`block` must follow from public values: a row's rounding may depend on it."""
        shape = self.predictor.transform.width, self.predictor.capacity
        engine = _engine(part.study, *shape, block, threading.get_ident())
        engine.weights.copy_(torch.from_numpy(self.predictor.weights))
        engine.module.adopt(self.predictor.transform)  # type: ignore[operator]
        return engine

    def _rows(self, part: Part, random: Randomness) -> tuple[Batch, NDArray[np.intp]]:
        """The rows to learn from, and the patient of each."""
        transform, random = self.predictor.transform, random.fork()

        def prepare() -> tuple[Batch, NDArray[np.intp]]:
            rows = training_rows(part, transform, self.balance, random)
            clip = math.inf if part.study.privacy.exact else self.clip * _ROUNDING_ROOM
            weights = rows.weight[:, None] * ~np.isnan(rows.targets)
            limits = clip / np.bincount(rows.patient)[rows.patient]
            inputs: list[Rows] = [rows.inputs, *(rows.arrays[name] for name in part.study.array_shapes)]
            return Batch(inputs, np.nan_to_num(rows.targets), weights, limits), rows.patient

        # Forked first, so that the draws are the same whether or not the rows were kept from before.
        width = self.predictor.draws(part.study)
        dropout = random.fork() if width else None
        version = transform.to_bytes(), self.balance.to_bytes(), self.clip
        batch, patient = part.keep("rows", version, prepare)
        if dropout:
            batch = batch._replace(inputs=[*batch.inputs, Draws(dropout, len(patient), width)])
        return batch, patient


@lru_cache(maxsize=2)
def _engine(study: Study, inputs: int, capacity: float, block: int | None, thread: int) -> Engine:
    module = build(study, inputs, capacity)
    block = min(module.block, block or module.block)
    return Engine(module, module.training_example, block=block, opacus=study.training.engine == "opacus")
