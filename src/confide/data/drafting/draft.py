"""Writing the draft."""

import json
import re
import tomllib
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from confide.data.drafting import roles
from confide.data.drafting.profiles import MIN_PEOPLE, Profile
from confide.data.drafting.questionnaires import Questionnaire, find_questionnaires
from confide.data.drafting.targets import Target, draft_target
from confide.data.sources import origin_of
from confide.data.tables.cells import is_readable
from confide.data.tables.folders import join
from confide.data.tables.identifiers import people_in
from confide.data.tables.problems import Problems, nearest_column, shown
from confide.data.tables.reading import read_tables
from confide.data.tables.table import Table, WantedColumns, row_numbers
from confide.errors import ConfideError
from confide.study import parse_study
from confide.study.codes import fold

_OPENING = f"""\
# A draft by `confide init`. Read it before you share it, above all the lines marked CHECK.
# Ranges are rounded outward, and levels that fewer than {MIN_PEOPLE} people share are left out.
# Other sites may have more levels: add them."""


def draft_study(source: Any, outcome: str, *, patient: str | None = None, name: str = "study") -> str:
    """A commented study, as TOML, that predicts `outcome` from the source's other columns."""
    table, patient = _read(source, outcome, patient)
    people = row_numbers(0, len(table))
    if patient and (column := table.find(patient)):
        people = people_in(column, Problems()).rank("dense")
    profiles = _profiles(table, people)
    profiles = [profile for profile in profiles if not patient or fold(profile.name) != fold(patient)]
    forms = find_questionnaires(profiles)
    target = draft_target(outcome, profiles, forms, table.origin)
    lines = [_OPENING, f"name = {_toml(name)}", "", "[data]"]
    if patient:
        lines += ["# CHECK that this names a person: the privacy guarantee is for each of its values."]
        lines += [f"patient = {_toml(patient)}"]
    else:
        lines += [
            "# CHECK: each row counts as one person. If someone can have several, name the column here."
        ]
        lines += ['# patient = "..."']
    taken = {fold(patient or "")}
    lines += ["", f"[outcomes.{_key(target.name, taken)}]", f"# {target.comment}"]
    lines += [f"{key} = {_toml(value)}" for key, value in target.keys.items() if value or key == "cutoff"]
    lines += ["", "[features]", *_features(table, profiles, forms, target, taken)]
    lines += ["", "[privacy]", "# Smaller is more private, and needs more patients.", "epsilon = 1.0", ""]
    text = "\n".join(lines)
    parse_study(tomllib.loads(text), f"the draft from {table.origin}")
    return text


def _profiles(table: Table, people: pl.Series) -> list[Profile]:
    profiles = (Profile(column, people) for column in table.columns if is_readable(column))
    return [profile for profile in profiles if profile.name.isprintable() and 0 < len(profile.name) <= 500]


def _read(source: Any, outcome: str, patient: str | None) -> tuple[Table, str | None]:
    origin = origin_of(source)
    request = WantedColumns(patient=frozenset([fold(patient or "")]), outcomes=frozenset([fold(outcome)]))
    tables, _ = read_tables(source, request, origin)
    main = next((table for table in tables if table.named(outcome)), max(tables, key=len))
    if not len(main):
        raise ConfideError(f"{main.origin}: no rows. Export it again.")
    if patient and not main.named(patient):
        raise ConfideError(
            f"{main.origin}: no column {shown(patient)}. {nearest_column(patient, main.header)}"
        )
    if not patient and (found := roles.patient_column(_profiles(main, row_numbers(0, len(main))))):
        patient = found.name
    joined = [table for table in tables if patient and table.named(patient)]
    return join(joined or [main], origin, patient), patient


def _features(
    table: Table, profiles: list[Profile], forms: list[Questionnaire], target: Target, taken: set[str]
) -> list[str]:
    """The features, then as comments those that could be used with care, then those that cannot."""
    used, doubtful, unused = list[str](), list[str](), list[str]()
    counts = Counter(fold(column.name) for column in table.columns)
    items = {id(item): form.instrument for form in forms for item in form.items}
    labelled = pl.Series(~np.isnan(target.values))
    for profile in profiles:
        reason = (
            "is part of the outcome"
            if any(profile is part for part in target.parts)
            else roles.unfit(profile)
        )
        reason = reason or ("is the name of several columns" if counts[fold(profile.name)] > 1 else None)
        keys = None if reason else profile.keys(ordered=id(profile) in items)
        if not keys:
            unused.append(f"# {_toml(profile.name)} {reason or 'has too few values that people share'}")
            continue
        name = _key(profile.name, taken)
        keys = keys if name == fold(profile.name) else {"column": profile.name, **keys}
        line = f"{name} = {{ {', '.join(f'{key} = {_toml(value)}' for key, value in keys.items())} }}"
        doubt = roles.restates(profile, target.words, target.values)
        if not doubt and 4 * profile.values.filter(labelled).count() < labelled.sum():
            doubt = "is mostly blank"
        if not doubt and "range" in keys and profile.words_among_numbers:
            doubt = "holds words among its numbers"
        if doubt:
            doubtful.append(f"# {line}  # {doubt}")
        else:
            used.append(
                line + (f"  # looks like an item of {items[id(profile)]}" if id(profile) in items else "")
            )
    if not used:
        raise ConfideError(
            f"{table.origin}: no column can be a feature, or be described without telling of fewer than "
            f"{MIN_PEOPLE} people. Use a larger file, or write the study by hand."
        )
    return [
        "# CHECK: keep what is known before the outcome. Fewer features learn better under noise.",
        *used,
        *(["", "# Left out for now:", *doubtful] if doubtful else []),
        *(["", "# Not features:", *dict.fromkeys(unused)] if unused else []),
    ]


def _key(name: str, taken: set[str]) -> str:
    """A short bare TOML key that is not yet taken."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"^\d+\.\s+", "", fold(name))) or ["column"]
    key = stem = "_".join(words[-6:])[:60]
    count = 1
    while key in taken:
        count += 1
        key = f"{stem}_{count}"
    taken.add(key)
    return key


def _toml(value: Any) -> str:
    # Numbers, printable text and lists of them are written alike in JSON and TOML.
    return json.dumps(value, ensure_ascii=False)
