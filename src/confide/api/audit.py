"""Measuring a study's privacy claim on this installation."""

from typing import cast

import numpy as np

from confide.analyses.analysis import analysis_of
from confide.api.returns import Audited
from confide.api.studies import StudySource, runnable
from confide.auditing.findings import no_claim
from confide.auditing.sums import audit_sums
from confide.auditing.vertical import audit_vertical
from confide.kernel.sealing.streams import digest


def audit(study: StudySource, *, seed: int | None = None) -> Audited:
    """Attack a study with synthetic canaries. It reads no record, sends nothing and spends nothing.

    Args:
        study: A study file, or a dictionary of its tables.
        seed: Makes the audit repeat exactly.

    Returns:
        The verdict, and the lower bound on ε that the attack shows. A failed audit raises nothing.

    Raises:
        ConfideError: The study is not valid.

    Example:
        assert confide.audit("study.toml")["verdict"] == "passed"
    """
    checked = runnable(study)
    if checked.privacy.exact:
        return cast(Audited, no_claim(checked, "an exact study adds no noise, and trusts the lead"))
    if reason := analysis_of(checked).unaudited:
        return cast(Audited, no_claim(checked, reason))
    random = np.random.default_rng(None if seed is None else int.from_bytes(digest("audit", str(seed))))
    return cast(Audited, (audit_vertical if checked.linked_sites else audit_sums)(checked, random))
