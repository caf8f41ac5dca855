"""Validating and pricing a study, and checking one site's data. Nothing leaves, and nothing is spent."""

from pathlib import Path
from typing import Any

from confide.analyses.analysis import analysis_of
from confide.analyses.pipeline import privacy_figures, schedule_of
from confide.api.forecast import forecast
from confide.api.sites import DEFAULT_SITES
from confide.api.studies import StudySource, runnable
from confide.data.sources import Source
from confide.data.synthetic import DEFAULT_PREVALENCE
from confide.errors import ConfideError, ErrorCode, coded
from confide.vocabulary import action, argument


def check(
    study: StudySource,
    data: "Source | None" = None,
    *,
    mapping: Path | None = None,
    site: str | None = None,
    patients: int | None = None,
    n_sites: int = DEFAULT_SITES,
    prevalence: float = DEFAULT_PREVALENCE,
) -> dict[str, Any]:
    """The study's digest, cost and releases and, with `data`, its counts. A fault raises ConfideError.

    With `patients`, it also forecasts whether that many, over `n_sites` sites, can bear the budget.
    In a vertical study, `site` names the site whose columns `data` holds.
    """
    checked = runnable(study)
    analysis, schedule = analysis_of(checked), schedule_of(checked)
    findings = {
        "study": checked.name,
        "digest": checked.digest,
        "privacy": privacy_figures(schedule),
        "releases": schedule.describe(),
    }
    if paragraphs := analysis.for_steward(checked):
        findings["guarantee" if checked.linked_sites else "who_learns_what"] = paragraphs
    if site is not None and not checked.linked_sites:
        raise ConfideError(
            f"{argument('site')}: only the sites of a vertical study differ in their columns. Leave it out."
        )
    if data is not None:
        with coded(ErrorCode.DATA):
            findings |= analysis.summarise(checked, site, analysis.read(checked, site, data, mapping, None))
    if patients is not None:
        if not analysis.trains or checked.linked_sites:
            raise ConfideError(
                f'{argument("patients")}: task = "{checked.task}" trains no model whose AUC could be forecast. '
                f"Rehearse it with {action('simulate', synthetic='N')}."
            )
        findings["forecast"] = forecast(checked, patients, n_sites, prevalence)
    return findings
