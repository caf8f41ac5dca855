"""Regression with standard errors: on all patients together, or at each site and then pooled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from confide.analyses.analysis import Analysis, refuse_model_settings
from confide.analyses.describe.table import HIDDEN
from confide.analyses.regress import newton
from confide.analyses.regress.estimates import random_effects
from confide.analyses.regress.newton import Fit
from confide.analyses.regress.report import Regressed, regression_write_up
from confide.analyses.regress.settings import Regression
from confide.analyses.regress.terms import terms_of
from confide.analyses.result import Result
from confide.data.encoding import Encoding
from confide.errors import ConfideError, nearest
from confide.federation.scopes import alone, own_phases
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.report.blocks import WriteUp
from confide.study import Study
from confide.study.analysis import ALL_TRAIN

MAX_TERMS = 500


class Regress(Analysis[Regressed]):
    settings, findings = Regression, Regressed
    split = ALL_TRAIN

    def check(self, study: Study) -> None:
        if (effect := study.settings(Regression).effect) and effect not in study.features:
            raise ValueError(
                f"regression.effect: `{effect}` is no feature. {nearest(effect, study.features)}"
            )

    def phases(self, study: Study) -> dict[str, Phase]:
        refuse_model_settings(study)
        if not 1 <= (terms := len(terms_of(study))) <= MAX_TERMS:
            raise ConfideError(
                f"features: they make {terms:,} terms, and a regression takes 1 to {MAX_TERMS}. "
                "A number makes one, and so does each level after a feature's first."
            )
        phases = newton.phases(study)
        return own_phases(phases) if study.settings(Regression).by_site else phases

    def run(self, plan: Plan) -> Steps[Result]:
        study = plan.study
        if study.settings(Regression).by_site:
            by_site = {}
            for site in plan.sites:
                fits = yield from alone(site, newton.fits(study))
                by_site[site] = fits or [Fit("it dropped out")] * len(study.heads)
            found = [
                _across(study, dict(zip(by_site, own, strict=True)))
                for own in zip(*by_site.values(), strict=True)
            ]
        else:
            found = [_shown(study, fit) for fit in (yield from newton.fits(study))]
        heads = {
            head.name: {"family": head.family} | record
            for head, record in zip(study.heads, found, strict=True)
        }
        return Result(study, None, {"regression": heads})

    def write_up(self, study: Study, findings: Regressed) -> WriteUp:
        return regression_write_up(study, findings)

    def rehearsal_patients(self, study: Study) -> int:
        """A regression needs more patients than terms."""
        return super().rehearsal_patients(study) + 5 * Encoding(study).width


def _shown(study: Study, fit: Fit) -> dict[str, Any]:
    if fit.reason:
        return {"reason": fit.reason}
    few = {name for name, patients in fit.smallest.items() if patients < study.privacy.min_group}
    return fit.facts | {"terms": {name: HIDDEN if name in few else term for name, term in fit.terms.items()}}


def _across(study: Study, sites: Mapping[str, Fit]) -> dict[str, Any]:
    """A site's hidden coefficient stays out of the mean, which with τ² and the errors would give it away."""
    shown = {site: _shown(study, fit) for site, fit in sites.items()}
    fitted = [own for own in shown.values() if "terms" in own]
    if len(fitted) < 2:
        return {"reason": "fewer than two sites could fit it", "sites": shown}
    terms = {}
    for name in fitted[0]["terms"]:
        known = [own["terms"][name] for own in fitted if "hidden" not in own["terms"][name]]
        terms[name] = _pooled(known) if len(known) > 1 else HIDDEN
    return {"patients": sum(own["patients"] for own in fitted), "terms": terms, "sites": shown}


def _pooled(terms: list[dict[str, Any]]) -> dict[str, Any]:
    mean = random_effects(
        *(np.array([term[key] for term in terms]) for key in ("estimate", "standard_error"))
    )
    if all("cohens_d" in term for term in terms):
        mean["cohens_d"] = _pooled([term["cohens_d"] for term in terms])
    return mean
