"""Epochs of DP-SGD at the site."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field

from confide.kernel import accounting
from confide.kernel.clipping.blocks import Index
from confide.kernel.patients.parts import Part
from confide.kernel.query import Terms, grid_for
from confide.kernel.randomness import Randomness
from confide.kernel.sealing.sums import Grid
from confide.learning.federating.gradient import Gradient
from confide.study import Study
from confide.values import Floats, Vector

DEFAULT_EPOCHS = 1
DEFAULT_BATCH_SIZE = 64
MAX_STEP_SIZE = 1e4


def batch_size(study: Study) -> int:
    return study.training.batch_size or DEFAULT_BATCH_SIZE


def local_steps(study: Study, batches: int) -> int:
    return (study.training.local_epochs or DEFAULT_EPOCHS) * batches


def _rows_of(patients: Index, firsts: Index) -> Index:
    """Patient p has the rows from `firsts[p]` up to `firsts[p + 1]`."""
    counts = firsts[patients + 1] - firsts[patients]
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts[patients + 1] - counts.cumsum(), counts))


def _samples(random: Randomness, firsts: Index, terms: Terms) -> Iterator[Index]:
    """The rows of each step. One sample of the pairs of a step and a patient serves a whole epoch."""
    patients, steps = len(firsts) - 1, terms.batches
    for _ in range(local_steps(terms.study, 1)):
        step, chosen = np.divmod(random.sample(steps * patients, 1 / steps), max(patients, 1))
        step_of_row = np.repeat(step, np.diff(firsts)[chosen])
        yield from np.split(_rows_of(chosen, firsts), np.searchsorted(step_of_row, np.arange(1, steps)))


class LocalTraining(Gradient):
    """The change in the weights after steps of `step_size` times the noisy gradient of a Poisson sample.

    The bound holds for each step. A later step depends on this site's earlier ones, which the other sites'
    noise never touched, so each site adds the full noise itself.

    Each step also takes back the share `pull` of the change so far, and leaves the weights at which `frozen`
    is not 0 as they are. Both act on values that have their noise already.
    """

    releases = "the change in the model's weights after noisy training at this site"
    one_step = False
    step_size: float = Field(ge=1e-15, le=MAX_STEP_SIZE)
    pull: float = Field(default=0.0, ge=0, le=1)
    frozen: Floats | None = None

    def check(self, study: Study) -> None:
        super().check(study)
        if self.frozen is not None and self.frozen.shape != self.predictor.weights.shape:
            raise ValueError("the frozen weights do not fit the model")

    @classmethod
    def event(cls, terms: Terms) -> accounting.Event:
        steps = local_steps(terms.study, terms.batches)
        return accounting.gaussian(terms.noise_multiplier, rate=1 / terms.batches, steps=steps)

    def site_noise(self, terms: Terms) -> float:
        return terms.noise_multiplier * self.clip

    def grid(self, terms: Terms) -> Grid:
        reach = self.clip * local_steps(terms.study, 1)
        return grid_for(self.step_size * self.site_noise(terms), self.step_size * reach)

    def answer(self, part: Part, terms: Terms, random: Randomness) -> Vector:
        batch, patient = self._rows(part, random)
        # Balancing by copies about doubles a sample's rows.
        size = batch_size(part.study) * (
            2 if part.study.preprocessing.balance in ("oversample", "smote") else 1
        )
        # Room for most samples at a site of mean size.
        engine = self._engine(part, block=math.ceil((1.1 * size + 2.5 * math.sqrt(size)) / 16) * 16)
        noise, sampling = self.site_noise(terms), random.fork()
        start = self.predictor.weights.astype(np.float64)
        change, firsts = np.zeros_like(start), np.searchsorted(patient, np.arange(part.patients + 1))
        for rows in _samples(sampling, firsts, terms):
            gradient = engine.clipped_sum(batch, rows)
            if noise:
                gradient += noise * random.normal(len(start))
            if self.frozen is not None:
                gradient[self.frozen != 0] = 0
            if self.pull:
                change *= 1 - self.pull
            change -= self.step_size * gradient
            engine.weights.copy_(torch.from_numpy(start + change))
        return change
