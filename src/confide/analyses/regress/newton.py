"""One cohort's regressions, by Newton's method on totals."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from confide.analyses import screening
from confide.analyses.regress.estimates import cohens_d, inference
from confide.analyses.regress.queries import INFORMATION, PAIRS, PATIENTS, SCORE, NewtonSums, ScoreSpread
from confide.analyses.regress.settings import Regression
from confide.analyses.regress.terms import INTERCEPT, terms_of
from confide.analyses.small_groups import Groups
from confide.data.encoding import Encoding
from confide.federation.census import Census, Count
from confide.federation.steps import Ask, Steps
from confide.kernel.schedule import Phase
from confide.learning.preprocessing import scaling
from confide.learning.preprocessing.moments import Moments, MomentSums, symmetric
from confide.study import Head, Study
from confide.values import LARGEST_VALUE, Matrix, Vector

_EXACT_STEPS = 25
_LONGEST_STEP = 4.0
# The step after one this short is lost in the grid.
_SETTLED = 1e-5
_SINGULAR = 1e-4
# Sums up to this leave room in the exact grid.
_ROOM = 2.0**20
_FEW_EVENTS = "have the outcome, or as few lack it"


class Sums(NamedTuple):
    """Those after `patients` come from an exact study alone. `pairs` is Σ rows² over the patients.

    `classes` counts the patients with and without the outcome, and `levels` those with each level.
    """

    score: Vector
    information: Matrix
    patients: float
    rows: float = 0
    pairs: float = 0
    squares: float = 0
    classes: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, query: NewtonSums, values: Vector) -> Self:
        width = len(query.coefficients)
        score, upper, (patients, *exact) = np.split(values, [width, width + width * (width + 1) // 2])
        # A term that was left out keeps a coefficient of 0.
        information = symmetric(upper / INFORMATION, width) + np.diag(~_fitted(query))
        sums = score / SCORE, information, round(patients / PATIENTS)
        if not exact:
            return cls(*sums)
        return cls(*sums, exact[0], exact[1] * PAIRS, exact[2], tuple(exact[3:5]), tuple(exact[5:]))


@dataclass(frozen=True)
class Fit:
    """Coefficients in the features' own units, or the `reason` why there are none.

    `smallest` has, for each term of an exact study that compares levels, the patients of its smallest group.
    """

    reason: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, dict[str, Any]] = field(default_factory=dict)
    smallest: dict[str, float] = field(default_factory=dict)


def phases(study: Study) -> dict[str, Phase]:
    heads, steps = len(study.heads), sum(_steps(study, head) for head in study.heads)
    return {
        "census": Phase(Census, "train", 0.01),
        "moments": Phase(Moments, "train", 0.07),
        **(
            {"complete rows": Phase(Groups, "train", 0.01, releases=heads)}
            if screening.applies(study)
            else {}
        ),
        "approach": Phase(NewtonSums, "train", 0.12 * min(3, steps / heads), releases=steps),
        "estimate": Phase(NewtonSums, "train", 0.6, releases=heads),
        # A score's residuals are small beside their bound, the whole range, so their spread drowns sooner.
        "spread": Phase(
            ScoreSpread, "train", 0.2 if any(h.continuous for h in study.heads) else 0.08, releases=heads
        ),
    }


def _fitted(query: NewtonSums) -> NDArray[np.bool_]:
    return np.append(True, query.scale != 0)


def _steps(study: Study, head: Head) -> int:
    """Before the last step. A linear fit is found in one, and an exact study then rescales its residuals."""
    if study.privacy.exact:
        return 2 if head.continuous else _EXACT_STEPS
    return 1 if head.continuous else 3


def fits(study: Study) -> Steps[list[Fit]]:
    """A fit for each head."""
    total = yield Ask("census", Census())
    count, terms = Count.of(total), terms_of(study)
    if count.patients < max(study.privacy.min_group, 3 * count.noise):
        return [Fit(_too_few(study))] * len(study.heads)
    total = yield Ask("moments", Moments())
    means, blur = MomentSums.of(study, total.values / count.weight), total.noise / count.weight
    grid = scaling.Rounding.of(study, count.patients)
    transform, _ = grid.scaling(*scaling.standardising(study, means.columns, means.squares, blur, limit=1))
    spans = Encoding(study).columns
    columns = [spans[term.feature].start + term.level for term in terms]
    typical = 1 + sum(0.5 if term.level else 1 for term in terms)
    radius = math.sqrt(max(1, count.weight / _ROOM) if study.privacy.exact else 2 * typical)
    found = []
    for index, head in enumerate(study.heads):
        kept = np.ones(len(terms))
        if screening.applies(study):
            total = yield Ask("complete rows", Groups(complete=index))
            block = screening.Block(study, total.values)
            screen = screening.screen_of([block])
            if screen.closed or block.few_of(head):
                cause = "have the outcome and every feature" if screen.closed else _FEW_EVENTS
                aside = "" if study.settings(Regression).by_site else ", leaving aside any one site's"
                found.append(Fit(f"{_too_few(study)} {cause}{aside}"))
                continue
            kept[np.isin(columns, screen.columns)] = 0
        mean = means.positives[index] / max(1 - means.unobserved[index], 1e-6)
        floor = min(max(blur, 1e-4), 0.25)
        intercept = np.clip(mean, 0, 1) if head.continuous else logit(np.clip(mean, floor, 1 - floor))
        query = NewtonSums(
            head=index,
            centre=transform.centre[columns] * kept,
            scale=transform.scale[columns] * kept,
            coefficients=np.array([intercept, *np.zeros(len(terms))]),
            radius=radius,
        )
        found.append((yield from _fit(study, head, query)))
    return found


def _fit(study: Study, head: Head, query: NewtonSums) -> Steps[Fit]:
    exact, settled = study.privacy.exact, False
    for _ in range(_steps(study, head)):
        total = yield Ask("approach", query)
        sums = Sums.of(query, total.values)
        if exact and (reason := _obstacle(study, head, sums, 0)):
            return Fit(reason)
        spreads, axes = np.linalg.eigh(sums.information)
        step = axes @ (axes.T @ sums.score / spreads.clip(min=_blur(sums, total.noise))) * _gain(head, query)
        longest = float(np.abs(step).max())
        if not head.continuous:
            step /= max(1, longest / _LONGEST_STEP)
        query = query.but(coefficients=(query.coefficients + step).clip(-LARGEST_VALUE, LARGEST_VALUE))
        if exact and head.continuous:
            query = query.but(unit=min(1.0, query.unit * math.sqrt((sums.squares + 1e-6) / sums.rows)))
        elif settled := exact and longest < _SETTLED:
            break
    if exact and not (head.continuous or settled):
        return Fit("the fit does not settle, as some feature separates the outcome completely")
    return (yield from _conclude(study, head, query))


def _conclude(study: Study, head: Head, query: NewtonSums) -> Steps[Fit]:
    """The last step, whose error alone is the estimate's: it undoes that of the earlier ones."""
    total = yield Ask("estimate", query)
    sums, width = Sums.of(query, total.values), int(_fitted(query).sum())
    if reason := _obstacle(study, head, sums, total.noise):
        return Fit(reason)
    inverse = np.linalg.inv(sums.information)
    step, freedom = inverse @ sums.score, math.inf
    if total.noise:
        errors, spread = "noisy", (yield from _spread(query, 1.0))
        spread += (total.noise / SCORE) ** 2 * np.eye(width)
        # The noise in the information acts on the whole distance from the last coefficients to the truth.
        distance = step @ step + np.trace(inverse @ spread @ inverse)
        spread += (total.noise / INFORMATION) ** 2 * distance * np.eye(width)
    elif sums.rows > sums.patients:
        errors, spread = "clustered", (yield from _spread(query, max(1.0, sums.pairs / _ROOM)))
        freedom = sums.patients - 1
        spread *= sums.patients / freedom * (sums.rows - 1) / (sums.rows - width)
    elif head.continuous:
        errors, freedom = "classical", sums.rows - width
        spread = sums.information * max(sums.squares, 1e-9) / freedom
    else:
        errors, spread = "classical", sums.information / 4

    convert, gain = _to_own_units(study, head, query), _gain(head, query)
    estimates = convert @ (query.coefficients + step * gain)
    estimates[0] += head.low
    deviations = gain * np.sqrt(np.diag(convert @ inverse @ spread @ inverse @ convert.T))
    names = [INTERCEPT, *(term.name for term in terms_of(study))]
    terms = {
        name: inference(value, error, freedom) if fitted else {"hidden": True}
        for name, value, error, fitted in zip(names, estimates, deviations, _fitted(query), strict=True)
    }
    facts: dict[str, Any] = {"patients": max(0, sums.patients), "standard_errors": errors}
    if withheld := [name for name, term in terms.items() if "hidden" in term]:
        facts["withheld"] = withheld
    if total.noise:
        return Fit("", facts, terms)
    return _with_groups(study, head, sums, Fit("", facts | {"rows": round(sums.rows)}, terms), width)


def _spread(query: NewtonSums, shrink: float) -> Steps[Matrix]:
    """Erring on the large side of its noise. It travels divided by `shrink`."""
    asked = ScoreSpread(**dict(query.but(radius=query.radius * math.sqrt(shrink))))
    total = yield Ask("spread", asked)
    spreads, axes = np.linalg.eigh(symmetric(total.values, len(query.coefficients)))
    return np.asarray((axes * (spreads.clip(min=0) + total.noise)) @ axes.T * shrink)


def _gain(head: Head, query: NewtonSums) -> float:
    """Turns information⁻¹ × score into a change of the coefficients."""
    return (1 if head.continuous else 4) * query.unit / query.radius


def _blur(sums: Sums, noise: float) -> float:
    """Noise alone gives the information eigenvalues up to about this."""
    return max(_SINGULAR, noise / INFORMATION * (1 + math.sqrt(2 * len(sums.score))))


def _too_few(study: Study) -> str:
    exact = study.privacy.exact
    return (
        f"fewer than {study.privacy.min_group} patients"
        if exact
        else "too few patients for this privacy budget"
    )


def _obstacle(study: Study, head: Head, sums: Sums, noise: float) -> str:
    if not noise and sums.patients < study.privacy.min_group:
        return f"{_too_few(study)} have the outcome and every feature"
    if not noise and sums.patients <= len(sums.score):
        return "there are no more patients than coefficients"
    if not noise and not head.continuous and min(sums.classes) < study.privacy.min_group:
        return f"{_too_few(study)} {_FEW_EVENTS}"
    spreads, axes = np.linalg.eigh(sums.information)
    if spreads[0] > _blur(sums, noise):
        return ""
    weakest = terms_of(study)[int(np.abs(axes[1:, 0]).argmax())].name
    if noise:
        return f"the privacy noise hides `{weakest}`: it takes more patients, fewer terms or a larger ε"
    separates = "" if head.continuous else ", or separates the outcome"
    return f"the design is singular: `{weakest}` does not vary, or follows from other terms{separates}"


def _to_own_units(study: Study, head: Head, query: NewtonSums) -> Matrix:
    """Takes coefficients of standardised terms to those of the features as recorded."""
    bounds = np.array([study.features[term.feature].range or (-1, 1) for term in terms_of(study)], float)
    half, middle = np.diff(bounds)[:, 0] / 2, bounds.mean(axis=1)
    convert = np.diag([1, *(query.scale / half)])
    convert[0, 1:] = -query.scale * (query.centre + middle / half)
    return np.asarray(convert * head.width)


def _with_groups(study: Study, head: Head, sums: Sums, fit: Fit, width: int) -> Fit:
    """Adds the size of each term's smallest group and, for two groups of independent scores, Cohen's d."""
    ends = np.cumsum([len(feature.levels) for feature in study.features.values()])
    levels: dict[str, Vector] = dict(zip(study.features, np.split(np.array(sums.levels), ends), strict=False))
    for term in terms_of(study):
        if term.level:
            counts, found = levels[term.feature], fit.terms[term.name]
            fit.smallest[term.name] = min(counts[0], counts[term.level])
            # With the other coefficients, the intercept and the overall mean would give a hidden one away.
            fit.smallest[INTERCEPT] = min(fit.smallest.get(INTERCEPT, math.inf), counts.min())
            if head.continuous and len(counts) == 2 and sums.rows == sums.patients and "hidden" not in found:
                t = found["estimate"] / found["standard_error"]
                found["cohens_d"] = cohens_d(t, (counts[0], counts[1]), sums.rows - width)
    return fit
