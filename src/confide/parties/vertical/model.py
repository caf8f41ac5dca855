"""One site's part of a vertical model: a logistic regression that allows for flipped outcomes."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from confide.records.encoding import Encoding
from confide.sealing.streams import digest
from confide.study import Study
from confide.values import Matrix, Value, Vector, pack

_FOLDS = 5
# Strongest first, so that each fit starts near its answer.
_PENALTIES = (500.0, 100.0, 20.0, 4.0)
_INTERCEPT_PENALTY = 0.05
# In standard deviations, how far the levels of a score reach on either side.
_SCORE_REACH = 3.0
# A rare level is scaled as if it were this spread out, so that a handful of people cannot earn it a large weight.
_LEAST_SPREAD = 0.3
# A partner's score stands for many columns, so it is penalised less than one.
_SCORE_SCALE = 3.0
_LARGEST_INPUT = _SCORE_REACH * _SCORE_SCALE


class ModelPart(Value):
    """It is fitted on this site's features without noise, so it never leaves. `spread` is that of its sums."""

    format: Literal[1] = 1
    design: str
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    weights: tuple[float, ...]
    intercept: float
    spread: float

    def sums(self, columns: Matrix) -> Vector:
        return np.asarray(_standardised(columns, np.array(self.centre), np.array(self.scale)) @ self.weights)

    def logits(self, columns: Matrix) -> Vector:
        return self.sums(columns) + self.intercept

    def scores(self, sums: Vector, levels: int) -> bytes:
        """Each person's level, in one byte: all that leaves a partner about them."""
        place = (sums / self.spread / _SCORE_REACH + 1) / 2
        return (place * levels).clip(0, levels - 1).astype(np.uint8).tobytes()


def design_of(study: Study) -> str:
    """What gives the parts their meaning, as opposed to how a site's file is read."""
    parties = study.parties
    held = [
        (site, [(name, study.features[name].range, study.features[name].levels) for name in names])
        for site, names in sorted(parties.sites.items())
    ]
    return digest(pack((held, parties.outcome_site, parties.score_levels, list(study.outcomes)))).hex()


def columns_for(view: Study, features: Matrix, scores: list[bytes]) -> Matrix:
    """The site's own encoded features, then a column for each partner's scores."""
    levels = (np.frombuffer(score, np.uint8) for score in scores)
    return np.column_stack([Encoding(view).encode(features), *levels]).astype(np.float64)


def fit(
    view: Study, columns: Matrix, reported: NDArray[np.bool_], chance: float, design: str
) -> tuple[ModelPart, Vector]:
    """The part, and each person's sum from the fold that left them out. `chance` is that of a flip.

    A sum from a fit that saw the person's own outcome would look better to the outcome site than it is.
    """
    centre, scale = _scaling(view, columns)
    rows = _standardised(columns, centre, scale)
    fold = np.arange(len(rows)) % _FOLDS
    fits = np.zeros((len(_PENALTIES), _FOLDS, rows.shape[1] + 1))
    held_out = np.zeros((len(_PENALTIES), len(rows)))
    for number in range(_FOLDS):
        others, said, found = rows[fold != number], reported[fold != number], np.zeros(rows.shape[1] + 1)
        for place, penalty in enumerate(_PENALTIES):
            found = minimize(_objective, found, (others, said, chance, penalty), "L-BFGS-B", jac=True).x
            fits[place, number], held_out[place, fold == number] = found, rows[fold == number] @ found[1:]
    losses = [
        _loss(sums + own[fold, 0], reported, chance)[0] for sums, own in zip(held_out, fits, strict=True)
    ]
    best = int(np.argmin(losses))
    intercept, *weights = fits[best].mean(axis=0).tolist()
    part = ModelPart(
        design=design,
        centre=tuple(centre.tolist()),
        scale=tuple(scale.tolist()),
        weights=tuple(weights),
        intercept=intercept,
        spread=max(float(np.sqrt(np.sum(held_out[best] ** 2) / max(len(rows), 1))), 1e-6),
    )
    return part, held_out[best]


def _scaling(view: Study, columns: Matrix) -> tuple[Vector, Vector]:
    encoding, seen = Encoding(view), np.maximum((~np.isnan(columns)).sum(axis=0), 1)
    centre = np.nansum(columns, axis=0) / seen
    spread = np.sqrt(np.nansum((columns - centre) ** 2, axis=0) / seen)
    least = np.full(len(spread), _LEAST_SPREAD)
    least[encoding.numbers] = 1e-6
    scale = 1 / np.maximum(spread, least)
    scale[encoding.width :] *= _SCORE_SCALE
    return centre, scale


def _standardised(columns: Matrix, centre: Vector, scale: Vector) -> Matrix:
    """A missing number lies at the mean."""
    return np.asarray(np.nan_to_num((columns - centre) * scale).clip(-_LARGEST_INPUT, _LARGEST_INPUT))


def _loss(logits: Vector, reported: NDArray[np.bool_], chance: float) -> tuple[float, Vector]:
    """How unlikely the reported outcomes are, and its slope in each logit."""
    sign = np.where(reported, 1.0, -1.0)
    truly = expit(sign * logits)
    likelihood = chance + (1 - 2 * chance) * truly + 1e-300
    return -float(np.log(likelihood).sum()), -sign * (1 - 2 * chance) * truly * (1 - truly) / likelihood


def _objective(
    weights: Vector, rows: Matrix, reported: NDArray[np.bool_], chance: float, penalty: float
) -> tuple[float, Vector]:
    loss, slopes = _loss(weights[0] + rows @ weights[1:], reported, chance)
    pull = np.append(_INTERCEPT_PENALTY * weights[0], penalty * weights[1:])
    return loss + float(pull @ weights) / 2, np.append(slopes.sum(), slopes @ rows) + pull
