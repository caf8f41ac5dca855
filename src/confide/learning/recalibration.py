"""Platt scaling (Platt 1999), which corrects the bias that clipping and balancing leave in the probabilities."""

import numpy as np
from scipy.special import logit

from confide.federation.steps import Ask, Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning.calibration import JACOBIAN_SCALE, SPREAD, Calibration
from confide.learning.predictor import Predictor
from confide.learning.preprocessing.preparation import Prepared
from confide.study import Study

# How far the offset and the slope are expected to be off, as standard deviations. Noise is weighed against it.
_PRIOR = np.diag(np.array([1.0, 0.3 * SPREAD]) ** -2.0)
_LONGEST_STEP = np.array([2.0, 0.5 * SPREAD])


def phase(study: Study) -> Phase:
    return Phase(Calibration, "train", 0.1, releases=6 if study.privacy.exact else 3)


def recalibrate(plan: Plan, prepared: Prepared, predictor: Predictor) -> Steps[Predictor]:
    """Platt scaling by Newton's method, each step weighed against the earlier ones as in a Kalman filter.

    Without noise the weights fall on the newest step alone, which is plain Newton.
    """
    centre = logit(prepared.prevalence)
    precision = np.tile(_PRIOR, (len(centre), 1, 1))
    for step in range(plan.schedule.phases["recalibration"].releases):
        total = yield Ask("recalibration", Calibration(predictor=predictor, centre=centre))
        sums = total.values.reshape(-1, 6)
        residuals, jacobian = sums[:, :2], sums[:, 2:].reshape(-1, 2, 2) / JACOBIAN_SCALE
        # Residuals of a few patients say little, with or without noise.
        variance = total.noise**2 + 1.0
        if step == 1 or not total.noise:
            # The first step is long, so its linearisation is not worth remembering.
            precision[:] = _PRIOR + (precision - _PRIOR) * (0.25 if total.noise else 0)
        # The offset's and the slope's own curvature cannot be negative, whatever the noise says.
        diagonal = np.einsum("hii->hi", jacobian)
        diagonal[:] = diagonal.clip(min=total.noise)
        transposed = jacobian.transpose(0, 2, 1)
        precision += transposed @ jacobian / variance
        change = -np.linalg.solve(precision, transposed @ residuals[..., None] / variance)[..., 0]
        change /= (np.abs(change) / _LONGEST_STEP).max(axis=1, keepdims=True).clip(min=1)
        stretch = 1 + change[:, 1] / SPREAD
        offset = centre + (predictor.offset - centre) * stretch + change[:, 0]
        predictor = predictor.but(slope=predictor.slope * stretch, offset=offset)
    return predictor
