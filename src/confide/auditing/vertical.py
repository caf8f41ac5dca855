"""The audit of a vertical study's randomised response: how well the flipped outcomes tell the true ones."""

from typing import Any

import numpy as np
import polars as pl

from confide.auditing import bounds
from confide.auditing.findings import CONFIDENCE, Finding, report
from confide.parties.vertical.steps import WITHHELD, YES, People, Steps
from confide.privacy.randomness import Randomness
from confide.records.records import Records
from confide.study import Study
from confide.values import pack

_PEOPLE = 100_000


def audit_vertical(study: Study, random: np.random.Generator) -> dict[str, Any]:
    names, truth = [str(index) for index in range(_PEOPLE)], random.random(_PEOPLE) < 0.5
    records = Records(np.zeros((_PEOPLE, 0)), truth[:, None].astype(float), pl.Series(names))
    site = Steps(
        study, study.parties.outcome_site, records, None, random.bytes(32), Randomness(random.bytes(32))
    )
    # With no partner's answer to narrow them down, all people count as matched.
    codes = People.from_bytes(site.take("people", {}, pack((b"", names))).message).codes
    told = codes != WITHHELD
    epsilon = bounds.least_epsilon_of_guesses(
        truth[told], codes[told] == YES, study.privacy.delta, 1 - CONFIDENCE
    )
    findings = [
        Finding("people", "train", 1.0, 1, epsilon / study.privacy.epsilon, epsilon),
        Finding(
            "report", "test", 1.0, not_audited="its noisy counts stay at the site, and only figures leave"
        ),
    ]
    return report(study, findings, {"train": epsilon})
