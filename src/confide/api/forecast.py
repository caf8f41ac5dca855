"""Whether a cohort of a given size can bear a study's budget, judged on synthetic records."""

from typing import Literal

import numpy as np

from confide.analyses.direct import fit_directly
from confide.api.returns import Forecast
from confide.api.studies import without_privacy
from confide.data.synthetic import synthetic_records
from confide.errors import ConfideError
from confide.kernel.patients.parts import split
from confide.kernel.sealing.streams import digest
from confide.learning.metrics.ranking import auc
from confide.study import Study
from confide.study.settings import MAX_SITES
from confide.vocabulary import argument

_REPEATS = 5
# More patients only help, so a larger cohort is forecast by one of this size.
_MOST_PATIENTS = 100_000
_SCORED_PATIENTS = 5000


def forecast(study: Study, patients: int, sites: int, prevalence: float) -> Forecast:
    """How well the first outcome is ranked with and without privacy, as means over a few rehearsals.

    A score is ranked by whether it lies above its median.
    """
    if not 1 <= sites <= min(patients, MAX_SITES):
        raise ConfideError(
            f"{argument('n_sites')}: give a number from 1 to {MAX_SITES}, and no more than the patients."
        )
    if study.candidates:
        raise ConfideError(
            f"{argument('patients')}: a forecast is for one model. "
            f"Rehearse a comparison with {argument('synthetic', 'N')}."
        )
    size = min(patients, _MOST_PATIENTS)
    # A large cohort's result varies little.
    seeds = range(min(_REPEATS, _MOST_PATIENTS // size))
    private, clear = np.mean([_rehearse(study, size, sites, prevalence, seed) for seed in seeds], axis=0)
    return {
        "synthetic": True,
        "patients": patients,
        "sites": sites,
        "prevalence": prevalence,
        "auc": float(private),
        "auc_without_privacy": float(clear),
        "verdict": _verdict(private, clear),
    }


def _verdict(private: float, clear: float) -> Literal["enough", "marginal", "too few"]:
    # The planted risk allows about 0.8. Far below that, the cohort is too small with or without privacy.
    if private < 0.7 or clear - private > 0.05:
        return "too few"
    return "marginal" if clear - private > 0.02 else "enough"


def _rehearse(study: Study, patients: int, sites: int, prevalence: float, seed: int) -> tuple[float, float]:
    everyone = synthetic_records(study, max(patients, 10) + _SCORED_PATIENTS, prevalence, seed)
    cohort, others = everyone.take(np.arange(patients)), everyone.take(np.arange(patients, len(everyone)))
    key, targets = digest("forecast", str(seed)), others.targets[:, 0]
    events = (targets > np.median(targets) if study.heads[0].continuous else targets).astype(float)
    by_site = [split(study, cohort.take(np.arange(site, patients, sites)), key) for site in range(sites)]
    together = split(without_privacy(study), cohort, key)
    if not together["train"].patients:
        raise ConfideError(
            f"{argument('patients')}: {patients} leave nobody to train on. Give the number over all sites."
        )
    private, clear = (
        auc(
            events,
            fit_directly(parts, seed).probabilities(study, others.features, *others.arrays.values())[:, 0],
        )
        or 0.5
        for parts in (by_site, [together])
    )
    return private, clear
