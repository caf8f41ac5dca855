"""Spotting a questionnaire by its items' names, count and answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import nan

import numpy as np

from confide.data.drafting.profiles import Profile
from confide.data.tables.answers import worded_answer
from confide.data.tables.cells import Floats, decode
from confide.study.instruments import INSTRUMENTS, Scale

_SHORTEST = 7
_NAMED = {
    "phq": "phq",
    "dpq": "phq",
    "gad": "gad",
    "ces": "cesd",
    "pss": "pss",
    "madrs": "madrs",
    "dass": "dass",
    "sans": "sans",
}


@dataclass(frozen=True)
class Questionnaire:
    """`columns` may run past the scored items: PHQ-9 is followed by a question on difficulty."""

    instrument: str
    columns: list[Profile]
    first_code: int

    @property
    def scale(self) -> str | None:
        return next(iter(INSTRUMENTS[self.instrument]))

    @property
    def key(self) -> Scale:
        return INSTRUMENTS[self.instrument][self.scale]

    @property
    def items(self) -> list[Profile]:
        return self.columns[: self.key.length]

    def total(self, scale: str | None) -> Floats:
        key = INSTRUMENTS[self.instrument][scale]
        return np.asarray(
            key.total(lambda item: _answers(self.columns[item - 1], self.instrument, self.first_code))
        )


def _answers(profile: Profile, instrument: str, first_code: int = 0) -> Floats:
    if profile.numbers is not None:
        return profile.numbers - first_code
    return decode(profile.column, lambda key: nan if (at := worded_answer(instrument, key)) is None else at)


def find_questionnaires(profiles: list[Profile]) -> list[Questionnaire]:
    return [found for group in _groups(profiles) if (found := _recognised(group))]


def _like_an_item(profile: Profile) -> bool:
    if not 0 < len(profile.distinct) <= 7:
        return False
    if profile.numbers is not None:
        return profile.whole and profile.distinct[0] >= 0 and profile.distinct[-1] <= 7
    return any(_all_worded(profile, instrument) for instrument in INSTRUMENTS)


def _all_worded(profile: Profile, instrument: str) -> bool:
    return all(worded_answer(instrument, word) is not None for word in profile.distinct)


def _stem(profile: Profile) -> str:
    return re.sub(r"\d+(?=\D*$)", "#", profile.name.lower())


def _groups(profiles: list[Profile]) -> Iterator[list[Profile]]:
    """Items whose names differ only in a number, and then unbroken runs of other items."""
    stems: dict[str, list[Profile]] = {}
    for profile in filter(_like_an_item, profiles):
        stems.setdefault(_stem(profile), []).append(profile)
    for stem, group in stems.items():
        if len(group) >= _SHORTEST and "#" in stem:
            yield sorted(group, key=lambda profile: int(re.findall(r"\d+", profile.name)[-1]))
    for loose, run in groupby(profiles, lambda profile: 0 < len(stems.get(_stem(profile), ())) < _SHORTEST):
        if loose:
            yield list(run)


def _recognised(group: list[Profile]) -> Questionnaire | None:
    if len(group) < _SHORTEST:
        return None
    family = next((name for part, name in _NAMED.items() if all(part in p.name.lower() for p in group)), "")
    codes = {code for profile in group if profile.numbers is not None for code in profile.distinct}
    for instrument, scales in INSTRUMENTS.items():
        key = next(iter(scales.values()))
        first_code = int(0 not in codes and key.top + 1 in codes)
        highest = max(codes, default=key.top) - first_code
        if (
            instrument.startswith(family)
            and len(group) - key.length in ((0, 1) if instrument == "phq9" else (0,))
            and (highest <= key.top if family else highest == key.top)
            and all(p.numbers is not None or _all_worded(p, instrument) for p in group)
            and (family or _hang_together(group, instrument))
        ):
            return Questionnaire(instrument, group, first_code)
    return None


def _hang_together(group: list[Profile], instrument: str) -> bool:
    """Whether the items correlate as those of one scale do."""
    answers = np.column_stack([_answers(profile, instrument) for profile in group])
    answers = answers[~np.isnan(answers).any(axis=1)]
    if len(answers) < 3 or not answers.std(axis=0).all():
        return False
    return bool(np.mean(np.abs(np.corrcoef(answers.T))[np.triu_indices(len(group), 1)]) > 0.15)
