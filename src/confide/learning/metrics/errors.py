"""Figures that are means over patients: the Brier score, a score's errors, and calibration in the large."""

from typing import Any

import numpy as np

from confide.federation.intervals import Array, FigureRange, figures, generator, jitter, ratio
from confide.learning.metrics.bins import Bins
from confide.learning.metrics.evidence import Evidence, error_terms
from confide.study import Head

_STAND_INS = 2000


def error_figures(head: Head, bins: Bins, evidence: Evidence, cells: Array) -> dict[str, Any]:
    """Where no budget went to the error terms, the draws of the `cells` give them, to within the bins."""
    if np.isinf(evidence.term_noise[0]):
        terms = [
            error_terms(bins.predictions, np.full(len(bins.logits), y), bins.centre, bins.cap) for y in (0, 1)
        ]
        sums = np.tensordot(cells, terms, 2)
    else:
        noise = np.where(np.isfinite(evidence.term_noise), evidence.term_noise, 0)
        products = (
            _modelled_products(head, bins, evidence) if evidence.products is None else evidence.products
        )
        sums = evidence.terms + jitter(products + np.diag(noise**2), generator())
    error, *shares = ratio(sums[:, 1:], sums[:, :1]).T
    predicted, size, square, distance = ((share + 1) / 2 for share in shares)
    error, square = error * bins.cap, square * bins.cap**2
    if not head.continuous:
        named = {
            "mean_prediction": (predicted, FigureRange(0, 1, 0.25)),
            "brier": (square, FigureRange(0, 1, 0.25)),
        }
        return figures(named, noisy=evidence.noisy)
    low, span = head.low, head.width
    variance = distance * bins.cap**2 - (predicted + error - bins.centre) ** 2
    in_range, a_distance = FigureRange(low, low + span, 0.3 * span), FigureRange(0, span, 0.2 * span)
    named = {
        # The signed root keeps the order of draws that noise has made negative.
        "rmse": (np.sign(square) * np.sqrt(np.abs(square)) * span, a_distance),
        "mae": (size * bins.cap * span, a_distance),
        "r2": (1 - ratio(square, variance), FigureRange(-1 if evidence.noisy else -1e6, 1, 1)),
        "mean_observed": (low + (predicted + error) * span, in_range),
        "mean_prediction": (low + predicted * span, in_range),
        "mean_error": (error * span, FigureRange(-span, span, 0.3 * span)),
    }
    return figures(named, noisy=evidence.noisy) | {"error_cap": bins.cap * span}


def dispersion(bins: Bins, evidence: Evidence) -> float:
    """A score's variance about its prediction, as a share of the most that its range allows."""
    square = (evidence.terms[4] / max(evidence.terms[0], 1) + 1) / 2 * bins.cap**2
    return float(
        np.clip(square / (_bin_shares(evidence) @ (bins.predictions * (1 - bins.predictions))), 0.01, 0.99)
    )


def _bin_shares(evidence: Evidence) -> Array:
    counts = evidence.cells.sum(axis=0).clip(min=0) + 1e-9
    return np.asarray(counts / counts.sum())


def _modelled_products(head: Head, bins: Bins, evidence: Evidence) -> Array:
    """The terms' sampling covariance. Under DP it is not worth budget, so stand-in patients supply it."""
    random = generator()
    predicted = random.choice(bins.predictions, _STAND_INS, p=_bin_shares(evidence))
    shift = evidence.terms[1] / max(evidence.terms[0], 1) * bins.cap
    if not head.continuous:
        shift = evidence.cells[1].sum() / max(evidence.cells.sum(), 1) - predicted.mean()
    mean = (predicted + shift).clip(1e-3, 1 - 1e-3)
    if head.continuous:
        strength = 1 / dispersion(bins, evidence) - 1
        observed = random.beta(mean * strength, (1 - mean) * strength)
    else:
        observed = (random.random(_STAND_INS) < mean).astype(float)
    terms = error_terms(predicted, observed, bins.centre, bins.cap)
    return np.asarray(terms.T @ terms * max(evidence.terms[0], 1) / _STAND_INS)
