"""Regression with standard errors: on all patients together, or at each site and then pooled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from confide.errors import ConfideError
from confide.methods.schedule import Phase
from confide.methods.scopes import alone, own_phases
from confide.methods.steps import Plan, Steps
from confide.methods.task import Task, refuse_model_settings
from confide.methods.tasks import newton
from confide.methods.tasks.newton import Fit
from confide.records.design import terms_of
from confide.results.metrics.intervals import SMALLEST_GROUP, hidden
from confide.results.result import Result
from confide.results.statistics.estimates import random_effects
from confide.study import Study

MAX_TERMS = 500


def _phases(study: Study) -> dict[str, Phase]:
    refuse_model_settings(study)
    if not 1 <= (terms := len(terms_of(study))) <= MAX_TERMS:
        raise ConfideError(
            f"features: they make {terms:,} terms, and a regression takes 1 to {MAX_TERMS}. "
            "A number makes one, and so does each level after a feature's first."
        )
    phases = newton.phases(study)
    return own_phases(phases) if study.regression.by_site else phases


def _run(plan: Plan) -> Steps[Result]:
    study = plan.study
    if study.regression.by_site:
        by_site = {}
        for site in plan.sites:
            fits = yield from alone(site, newton.fits(study))
            by_site[site] = fits or [Fit("it dropped out")] * len(study.heads)
        found = [_across(dict(zip(by_site, own, strict=True))) for own in zip(*by_site.values(), strict=True)]
    else:
        found = [_shown(fit, _small(fit)) for fit in (yield from newton.fits(study))]
    heads = {
        head.name: {"family": "linear" if head.range else "logistic"} | record
        for head, record in zip(study.heads, found, strict=True)
    }
    return Result(study, None, {"regression": heads})


REGRESS = Task(_phases, _run, trains=False)


def _small(fit: Fit) -> set[str]:
    return {name for name, patients in fit.smallest.items() if patients < SMALLEST_GROUP}


def _shown(fit: Fit, hide: set[str]) -> dict[str, Any]:
    if fit.reason:
        return {"reason": fit.reason}
    terms = {name: {"hidden": True} if name in hide else term for name, term in fit.terms.items()}
    return fit.facts | {"terms": terms}


def _across(sites: Mapping[str, Fit]) -> dict[str, Any]:
    """A site's hidden coefficient still counts in the mean."""
    fitted = {site: fit for site, fit in sites.items() if not fit.reason}
    hide = {site: _small(fit) for site, fit in sites.items()}
    pooled = Fit("fewer than two sites could fit it")
    if len(fitted) > 1:
        first = next(iter(fitted.values()))
        pooled = Fit(facts={"patients": sum(fit.facts["patients"] for fit in fitted.values())})
        for name in first.terms:
            pooled.terms[name] = _pooled([fit.terms[name] for fit in fitted.values()])
        for name in first.smallest:
            patients = np.array([fit.smallest[name] for fit in fitted.values()])
            pooled.smallest[name] = patients.sum()
            for site in np.array(list(fitted))[hidden(patients)]:
                hide[site].add(name)
    return _shown(pooled, _small(pooled)) | {"sites": {s: _shown(fit, hide[s]) for s, fit in sites.items()}}


def _pooled(terms: list[dict[str, Any]]) -> dict[str, Any]:
    mean = random_effects(
        *(np.array([term[key] for term in terms]) for key in ("estimate", "standard_error"))
    )
    if all("cohens_d" in term for term in terms):
        mean["cohens_d"] = _pooled([term["cohens_d"] for term in terms])
    return mean
