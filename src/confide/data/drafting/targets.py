"""Drafting the outcome."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from confide.data.drafting.profiles import MIN_PEOPLE, Profile, as_written
from confide.data.drafting.questionnaires import Questionnaire
from confide.data.tables.cells import Floats
from confide.data.tables.problems import nearest_column, shown
from confide.errors import ConfideError
from confide.study.codes import fold
from confide.study.instruments import INSTRUMENTS
from confide.wording import round_step

_MEASURES = {
    "phq": "depression",
    "cesd": "depression",
    "madrs": "depression",
    "gad": "anxiety",
    "pss": "stress",
}
_A_CASE = re.compile(r"^(yes|y|ja|oui|positive|pos|case|patient|depressed)$|moderate|severe")


@dataclass(frozen=True)
class Target:
    """`values` is the score or the case status of each row. `parts` are the columns that make it up."""

    name: str
    keys: dict[str, Any]
    comment: str
    values: Floats
    parts: list[Profile] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        """What the outcome is called, and what its questionnaire measures."""
        own = self.parts[0].words if "column" in self.keys else [self.keys["scale"] or "", self.name]
        return own + [
            subject for start, subject in _MEASURES.items() if any(w.startswith(start) for w in own)
        ]


def draft_target(outcome: str, profiles: list[Profile], forms: list[Questionnaire], origin: str) -> Target:
    """`outcome` names a column, an item of a questionnaire, or the questionnaire."""
    column = next((profile for profile in profiles if fold(profile.name) == fold(outcome)), None)
    for form in forms:
        if any(column is item for item in form.items) or (not column and form.instrument == fold(outcome)):
            return _from_items(form)
    if column is None:
        known = [profile.name for profile in profiles] + [form.instrument for form in forms]
        raise ConfideError(f"{origin}: no column {shown(outcome)}. {nearest_column(outcome, known)}")
    keys = column.keys()
    if column.numbers is not None and len(column.distinct) > 2 and column.keys(ordered=True):
        return _from_score(column, column.numbers, forms)
    if not keys or "levels" not in keys:
        raise ConfideError(
            f"{origin}: {shown(column.name)} has no two values that {MIN_PEOPLE} people each share, so a "
            "draft would tell of single people. Name another column, or use a larger file."
        )
    return _from_levels(column, keys)


def _from_items(form: Questionnaire) -> Target:
    keys: dict[str, Any] = {"instrument": form.instrument, "items": [item.name for item in form.items]}
    real = range(form.first_code, form.first_code + form.key.top + 1)
    missing = list(dict.fromkeys(code for item in form.items for code in item.missing if code not in real))
    keys |= {"scale": form.scale, "first_code": form.first_code, "missing": missing}
    if form.key.cutoff is None:
        keys["cutoff"] = form.key.bands[1]
    comment = f"CHECK that these are the items of {form.instrument}, in the form's order"
    comment += ", and the cutoff, which is no agreed one." if "cutoff" in keys else "."
    return Target(form.instrument, keys, comment, form.total(form.scale), form.columns)


def _from_score(column: Profile, score: Floats, forms: list[Questionnaire]) -> Target:
    step = max(round_step((column.distinct[-1] - column.distinct[0]) / 20), float(column.whole))
    cutoff = as_written(max(round(np.nanmedian(score) / step), column.distinct[0] // step + 1) * step)
    comment = (
        'CHECK: this cutoff is only near the median. To predict the score, give kind = "score" and a range.'
    )
    parts = [column]
    for form in forms:
        for scale, key in INSTRUMENTS[form.instrument].items():
            gap = np.abs(form.total(scale) - score)
            if (gap == 0).sum() > 0.9 * np.count_nonzero(~np.isnan(gap)):
                parts += form.columns
                if key.cutoff:
                    cutoff = key.cutoff
                    comment = (
                        f"This is the total of what looks like {form.instrument}, with its usual cutoff."
                    )
    named = INSTRUMENTS.get(re.sub(r"total|score|sum", "", "".join(column.words)), {}).get(None)
    if len(parts) == 1 and named and named.cutoff:
        cutoff, comment = named.cutoff, "This is the questionnaire's usual cutoff."
    keys = {"column": column.name, "cutoff": cutoff, "missing": column.missing}
    return Target(column.name, keys, comment, score, parts)


def _from_levels(column: Profile, keys: dict[str, Any]) -> Target:
    labels = column.column.labels
    cases = [value for value in column.common if _A_CASE.search(fold(str(labels.get(value, value))))]
    if set(column.common) == {0, 1} and not cases:
        cases = [1.0]
    if not 0 < len(cases) < len(column.common):
        cases = [min(column.common, key=lambda value: (column.values == value).sum())]
    positive = [column.common[value] for value in cases]
    # A level too rare to list is refused at the site, rather than taken for negative.
    negative = [level for level in keys["levels"] if level not in positive]
    drafted = {"column": column.name, "positive": positive, "negative": negative, "missing": column.missing}
    comment = "CHECK which values make a case." + " Add the rare ones, which are left out." * (
        "other_levels" in keys
    )
    values = column.values.is_in(cases).cast(pl.Float64).to_numpy()
    return Target(column.name, drafted, comment, values, [column])
