"""Columns that must not become features: they name someone, or give the outcome away."""

import re

import numpy as np
import polars as pl

from confide.data.drafting.profiles import Profile
from confide.data.tables.cells import Floats
from confide.vocabulary import action, argument

_PERSON = re.compile(
    r"(patient|pat|pt|subject|subj|sub|usubj|participant|person|record|study|user|respondent|student|case|p|e)"
    r"(id|no|nr|num|number|code)|id|seqn|mrn|patient|subject|participant|person|rid"
)
_SITE = {"site", "hospital", "clinic", "centre", "center", "university", "institution", "facility", "siteid"}
_PERSONAL = {
    "id",
    "mrn",
    "name",
    "surname",
    "email",
    "phone",
    "address",
    "zip",
    "postcode",
    "dob",
    "ssn",
    "unnamed",
}
_PERSONAL |= {"firstname", "lastname", "initials", "zipcode", "birthdate", "timestamp", "date"}
_EXPORT = re.compile(r"^redcap_|_complete$|^complete\?|^(event name|repeat instrument|repeat instance)$")
_DATE = r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
_GENERAL_WORDS = {
    "value",
    "score",
    "total",
    "label",
    "group",
    "level",
    "status",
    "result",
    "outcome",
    "current",
}


def patient_column(profiles: list[Profile]) -> Profile | None:
    """The column that most likely names the patient.

    Of several, it is the one with the fewest distinct values: merging two people keeps the guarantee, and
    splitting one person does not.
    """
    named = [
        p for p in profiles if _PERSON.fullmatch("".join(p.words)) and p.text.drop_nulls().n_unique() > 1
    ]
    if not named:
        numbered = (p for p in profiles if p.words[-1:] == ["id"] and not is_site(p))
        named = [p for p in numbered if p.text.n_unique() > len(p.text) / 20]
    return min(named, key=lambda p: (p.text.has_nulls(), p.text.n_unique()), default=None)


def is_site(profile: Profile) -> bool:
    return len([word for word in profile.words if not word.isdigit()]) <= 3 and not _SITE.isdisjoint(
        profile.words
    )


def unfit(profile: Profile) -> str | None:
    """Why none of the column's values may be described, if so."""
    if is_site(profile):
        return f"looks like the site; {action('simulate')} takes it as {argument('site_column')}"
    if _EXPORT.search(profile.name.lower()):
        return "describes the export"
    answered = profile.values.count()
    if profile.numbers is None and profile.text.str.contains(_DATE).sum() > answered / 2:
        return "holds dates"
    counter = profile.whole and answered >= 20 and len(profile.distinct) == answered
    if counter and profile.distinct[-1] - profile.distinct[0] < 3 * answered:
        return "looks like an identifier"
    named = len(profile.words) <= 3 and not _PERSONAL.isdisjoint(profile.words)
    return "may identify a person" if named or _PERSON.fullmatch("".join(profile.words)) else None


def restates(profile: Profile, outcome_name: list[str], target: Floats) -> str | None:
    """How the column gives the outcome away, if it does."""
    stems = [word[:6] for word in outcome_name if len(word) > 4 and word not in _GENERAL_WORDS]
    if any(word.startswith(stem) for stem in stems for word in profile.words):
        return "is named like the outcome"
    values = profile.values
    if profile.numbers is not None and len(profile.distinct) > 30:
        values = (values.rank() * 20 / values.count()).floor()
    if _explained(values, target) > 0.8:
        return "restates the outcome"
    if _explained(values.is_null(), target) > 0.25:
        return "is blank according to the outcome"
    return None


def _explained(groups: pl.Series, target: Floats) -> float:
    """The share of the target's variance that the groups explain, less what chance would."""
    rows = pl.DataFrame({"group": groups, "target": target}).drop_nans("target")
    free = len(rows) - rows["group"].n_unique()
    if free < 5 or not (variance := np.var(rows["target"].to_numpy(), ddof=1)):
        return 0
    within = rows.select(((pl.col("target") - pl.col("target").mean().over("group")) ** 2).sum()).item()
    return float(1 - within / free / variance)
