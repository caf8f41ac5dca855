"""Questionnaire answers, stored as codes or as words, and the scores that they add up to."""

import re
from collections.abc import Collection
from math import nan

from confide.data.tables.cells import NO_VALUE, UNKNOWN, Floats, Key, decode, report_unknown
from confide.data.tables.problems import Problems
from confide.data.tables.table import Column
from confide.study import Outcome
from confide.study.codes import code_key
from confide.study.instruments import answer_in_words

_CODE_FIRST = re.compile(r"\(?(\d+)\)?\s*[-=,.:)]?\s+(\D.*)")


def item_scores(column: Column, outcome: Outcome, missing: Collection[Key], problems: Problems) -> Floats:
    """Each answer as a number from 0, before any reversal."""
    assert outcome.instrument and outcome.key
    instrument, top = outcome.instrument, outcome.key.top
    first = outcome.first_code if column.first_code is None else column.first_code
    # A file that labels its answers says what its codes mean, whatever they start from.
    worded = {code: worded_answer(instrument, code_key(label)) for code, label in column.labels.items()}
    shifts = {code - at for code, at in worded.items() if at is not None and isinstance(code, float)}
    lowest = next(iter(shifts)) if len(shifts) == 1 else first
    refused = set()

    def meaning(key: Key) -> float:
        answer = worded.get(key) if key in worded else worded_answer(instrument, key)
        if answer is not None:
            return answer
        if key in missing or key in NO_VALUE or code_key(column.labels.get(key, key)) in missing:
            return nan
        if isinstance(key, float) and len(shifts) <= 1 and key.is_integer() and 0 <= key - lowest <= top:
            return key - lowest
        refused.add(key)
        return UNKNOWN

    found = decode(column, meaning)
    mend = "List a code for no answer under `missing`, or recode the value in the mapping file."
    if first == 0 and top + 1 in refused:
        mend = f"If answers are stored from 1, give `first_code = 1` in the study or the mapping file. {mend}"
    elif first == 1 and 0 in refused:
        mend = f"If answers are stored from 0, give `first_code = 0` in the study or the mapping file. {mend}"
    report_unknown(column, found, problems, f"A {instrument} answer is {first} to {first + top}. {mend}")
    return found


def worded_answer(instrument: str, key: Key) -> int | None:
    if isinstance(key, float):
        return None
    numbered = _CODE_FIRST.fullmatch(key)
    answer = answer_in_words(instrument, key)
    return answer_in_words(instrument, numbered[2]) if answer is None and numbered else answer
