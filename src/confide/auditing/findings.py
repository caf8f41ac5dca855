"""What an audit found, and its verdict."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from confide.study import Study

CONFIDENCE = 0.9999


@dataclass(frozen=True)
class Finding:
    """One phase. `epsilon` is the lower bound from its `releases` alone.

    `planned` and `measured` are shares of the patient's budget, in μ². The latter is a lower bound too.
    """

    phase: str
    patients: str
    planned: float
    releases: int | None = None
    measured: float | None = None
    epsilon: float | None = None
    not_audited: str | None = None


def report(study: Study, findings: Sequence[Finding], by_part: dict[str, float]) -> dict[str, Any]:
    """`by_part` has the lower bound on ε for a patient of each part."""
    claim, bound = study.privacy.epsilon, max(by_part.values(), default=0.0)
    over = [
        each
        for each in findings
        if by_part.get(each.patients, 0) > claim and (each.measured or 0) > each.planned
    ]
    at_fault = [each.phase for each in sorted(over, key=lambda each: each.planned - (each.measured or 0))]
    missed = [each.phase for each in findings if each.not_audited]
    if bound > claim:
        verdict = "failed"
        message = (
            f"The audit FAILED: ε is at least {bound:,.2f}, where {claim:g} is claimed. More leaks than is charged "
            f"in {_listed(at_fault)}. Approve no study on this installation until the cause is found."
        )
    elif missed:
        verdict = "incomplete"
        message = (
            f"The audit is incomplete: it could not measure {_listed(missed)}. The rest shows ε of at least "
            f"{bound:.2f}, within the claim of {claim:g}."
        )
    else:
        verdict = "passed"
        message = (
            f"The audit passed: it shows ε of at least {bound:.2f}, within the claim of {claim:g}. "
            "That is no proof: a better attack might show more."
        )
    return _heading(study, verdict, message) | {
        "lower_bound": bound,
        "parts": by_part,
        "phases": [asdict(each) for each in findings],
        "at_fault": at_fault,
    }


def no_claim(study: Study, why: str) -> dict[str, Any]:
    message = f"There is no ε to audit: {why}."
    return _heading(study, "no claim", message) | {
        "lower_bound": None,
        "parts": {},
        "phases": [],
        "at_fault": [],
    }


def _heading(study: Study, verdict: str, message: str) -> dict[str, Any]:
    return {
        "study": study.name,
        "verdict": verdict,
        "message": message,
        # JSON has no infinity.
        "epsilon": "inf" if study.privacy.exact else study.privacy.epsilon,
        "delta": study.privacy.delta,
        "confidence": CONFIDENCE,
    }


def _listed(phases: Sequence[str]) -> str:
    return ", ".join(f"`{phase}`" for phase in phases)
