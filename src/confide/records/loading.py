"""A site's data, read and checked against a study."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from confide.errors import ConfideError
from confide.records.arrays import read_arrays
from confide.records.encoding import divided
from confide.records.records import Records
from confide.records.tables.checking import Checker
from confide.records.tables.code_lists import gathered
from confide.records.tables.folders import join
from confide.records.tables.freesurfer import with_subjects
from confide.records.tables.identifiers import check_spellings, identifiers, site_names
from confide.records.tables.mapping import Mapping, find_mapping
from confide.records.tables.reading import origin_of, path_of, read_tables
from confide.records.tables.table import Request, Table
from confide.study import Study

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = "str | os.PathLike[str] | pl.DataFrame | pandas.DataFrame"


@dataclass(frozen=True)
class Loaded:
    """`origin` names the source in messages. `notes` are for the steward, and must not leave the site.

    Where the rows are days to be scored, `days` has each one's `day`, and whether it has `enough` before it.
    """

    records: Records
    origin: str
    sites: pl.Series | None
    notes: tuple[str, ...]
    days: pl.DataFrame | None = None


def load_records(
    study: Study,
    source: Source,
    *,
    outcomes: bool = True,
    site_column: str | None = None,
    mapping: Path | None = None,
) -> Loaded:
    """The source's rows in order, or one error with all its problems. Without `outcomes`, targets are NaN."""
    from confide.records.actigraphy import load_days
    from confide.records.clinical import is_clinical, load_cohort
    from confide.records.windows import load_windows

    if is_clinical(study, source):
        return load_cohort(study, source, outcomes=outcomes, site_column=site_column, mapping=mapping)
    path = path_of(source)
    mapping = mapping or (find_mapping(path) if path else None)
    site = Mapping.load(Path(mapping), study, site_column) if mapping else Mapping()
    if study.windows:
        return load_windows(study, source, site, outcomes=outcomes, site_column=site_column)
    if study.actigraphy:
        return load_days(study, source, site, outcomes=outcomes, site_column=site_column)
    tables, notes = study_tables(study, source, site, outcomes=outcomes, site_column=site_column)
    table = join(tables, origin_of(source), study.data.patient)
    checker = Checker(table, site.file.decimal, notes=[*notes, *table.notes])
    return checked(study, checker, path, site, outcomes=outcomes, site_column=site_column)


def checked(
    study: Study,
    checker: Checker,
    path: Path | None,
    site: Mapping,
    *,
    outcomes: bool,
    site_column: str | None,
) -> Loaded:
    """A record for each row of the checker's table."""
    patient, table = study.data.patient, checker.table
    patients = sites = None
    with checker.problems.collecting():
        if patient and checker.columns([patient], "names the patient") and (column := table.find(patient)):
            patients = identifiers(column, checker.problems)
            check_spellings(patients, table.origin)
    with checker.problems.collecting():
        if site_column and (columns := checker.columns([site_column], "names the site")):
            sites = site_names(columns, checker.problems)
    targets = checker.targets(study) if outcomes else np.full((len(table), len(study.heads)), np.nan)
    features, arrays = (
        checker.features(study.read_features),
        read_arrays(study, checker, path, site, patients),
    )
    checker.problems.raise_any()
    if not len(table):
        raise ConfideError(f"{table.origin}: no rows of the study's columns. Export it again.")
    if study.vectors:
        features = np.hstack([features, *(arrays.pop(name).data for name in study.vectors)])
    return Loaded(Records(features, targets, patients, arrays), table.origin, sites, tuple(checker.notes))


def study_tables(
    study: Study, source: Source, site: Mapping, *, outcomes: bool, site_column: str | None
) -> tuple[list[Table], list[str]]:
    """The columns that the study needs, under the study's names, and notes for the steward."""
    features = [column for name, feature in study.read_features.items() for column in feature.columns(name)]
    answers = [column for outcome in study.outcomes.values() for column in outcome.columns if outcomes]
    patient = [study.data.patient] if study.data.patient else []
    text = [*patient, site_column] if site_column else patient
    text = [*text, *(column for name in study.array_features for column in study.feature_columns[name])]
    text += [*study.windows.date, *study.windows.form_date] if study.windows else []
    features += [study.actigraphy.days] if study.actigraphy else []
    text += (coded := study.code_columns)
    subject = [study.data.freesurfer] if study.data.freesurfer else []
    text += subject
    names = [*text, *features, *answers]
    request = Request(
        names=site.site_names(names),
        numeric=site.site_names(names) - site.site_names(text),
        patient=site.site_names(patient),
        outcomes=site.site_names(answers),
        encoding=site.file.encoding,
        sheet=site.file.sheet,
        decimal=site.file.decimal,
    )
    tables, notes = read_tables(source, request, origin_of(source))
    tables = with_subjects(tables, request.patient, site.site_names(subject))
    site.check_found(tables, names)
    notes += [f"read through the mapping in {site.origin}"] if site.origin else []
    return [gathered(site.apply(table, names), study.data.patient, coded) for table in tables], notes


def summarise(study: Study, loaded: Loaded) -> dict[str, Any]:
    """What the steward is shown of the data, ready for JSON. Outcomes and missing values count rows."""
    records = loaded.records.real()
    plain, vectors = divided(study, records.features)
    absent = dict(zip(study.features, np.isnan(plain).sum(axis=0).tolist(), strict=True))
    absent |= {name: int(np.isnan(values).any(axis=1).sum()) for name, values in vectors.items()}
    absent |= {name: stack.blank_rows() for name, stack in records.arrays.items()}
    return {
        "rows": len(records),
        "patients": len(records) if records.patients is None else records.patients.n_unique(),
        "outcomes": {name: _outcome_counts(study, name, records) for name in study.outcomes},
        "features": {
            name: {"observed": len(records) - count, "missing": count} for name, count in absent.items()
        },
        "notes": list(loaded.notes),
    }


def _outcome_counts(study: Study, name: str, records: Records) -> dict[str, Any]:
    places = study.places_of(name)
    targets = records.targets[:, places]
    targets = targets[~np.isnan(targets[:, 0])]
    missing = {"missing": len(records) - len(targets)}
    if study.outcomes[name].kind == "score":
        return {"observed": len(targets), **missing}
    counts = np.bincount(targets.sum(axis=1).astype(int), minlength=len(places) + 1).tolist()
    if study.outcomes[name].kind == "binary":
        return {"positive": counts[1], "negative": counts[0], **missing}
    return {"bands": dict(zip(study.outcomes[name].band_names, counts, strict=True)), **missing}
