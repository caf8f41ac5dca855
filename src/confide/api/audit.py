"""Measuring a study's privacy claim on this installation."""

from typing import Any

import numpy as np

from confide.analyses.analysis import analysis_of
from confide.api.studies import StudySource, runnable
from confide.auditing.findings import no_claim
from confide.auditing.sums import audit_sums
from confide.auditing.vertical import audit_vertical
from confide.kernel.sealing.streams import digest


def audit(study: StudySource, *, seed: int | None = None) -> dict[str, Any]:
    """Attack `study` with synthetic canaries. It reads no record, sends nothing and spends nothing.

    The `verdict` is "passed", "failed", "incomplete" or "no claim". `lower_bound` is the ε that the attack shows
    at the given `confidence`, and `at_fault` names the phases that took it past the claim, the worst first.
    """
    checked = runnable(study)
    if checked.privacy.exact:
        return no_claim(checked, "an exact study adds no noise, and trusts the lead")
    if reason := analysis_of(checked).unaudited:
        return no_claim(checked, reason)
    random = np.random.default_rng(None if seed is None else int.from_bytes(digest("audit", str(seed))))
    return (audit_vertical if checked.linked_sites else audit_sums)(checked, random)
