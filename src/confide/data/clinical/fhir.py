"""A site's history from the NDJSON files of a FHIR bulk export."""

from codecs import BOM_UTF8
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import polars as pl
from pydantic_core import from_json

from confide.data.clinical import resources
from confide.data.clinical.duplicates import Merged, merge, record_numbers
from confide.data.clinical.files import File
from confide.data.clinical.history import (
    ENTRY,
    UNDATED,
    ClinicalHistory,
    ConceptSet,
    check_size,
    unanswerable,
)
from confide.data.clinical.resources import Json
from confide.data.clinical.store import Store
from confide.data.clinical.vocabulary import codes_of, resolve, spelling
from confide.data.tables.problems import shown
from confide.errors import ConfideError
from confide.kernel.patients.identifiers import canonical_form

NDJSON = (".ndjson", ".jsonl")
MAX_LINE_BYTES = 32_000_000
_BATCH = 50_000
_READ = {*resources.VOCABULARIES.values(), "VISIT"}
# One row for each resource, and one more for each concept that the study asks for, or each identifier
# or link. An identifier that `ties` its Patient to others is a record number.
_ROW = pl.Schema(
    {
        "kind": pl.String,
        "id": pl.String,
        "updated": pl.Float64,
        "patient": pl.String,
        "void": pl.Boolean,
        "earliest": pl.Date,
        "latest": pl.Date,
        "instant": pl.Float64,
        "offset": pl.Float64,
        "concept": pl.String,
        "value": pl.Float64,
        "unit": pl.String,
        "alias": pl.String,
        "link": pl.String,
        "ties": pl.Boolean,
        "sex": pl.String,
        "year": pl.Int16,
        "month": pl.Int16,
        "day": pl.Int16,
        "died": pl.Date,
    }
)


def read_fhir(files: Sequence[File], vocabulary: Store, sets: dict[str, ConceptSet]) -> ClinicalHistory:
    origin = vocabulary.origin
    asked, causes, notes = _concepts(files, vocabulary, sets)
    absent = unanswerable(origin, causes, sets)
    rows, patients = _with_patients(_read(files, set(asked["concept"]), origin), origin)
    merged = _people(patients, origin)
    names = pl.concat([patients.select("patient", name=column) for column in ("patient", "alias")])
    records = rows.filter(pl.col("kind") != "Patient").rename({"patient": "name"})
    names = merged.renamed(names).unique().join(records, on="name", how="semi")
    if len(twice := names["name"].filter(names["name"].is_duplicated())):
        raise ConfideError(f"{origin}: {twice[0]!r} names Patient resources that differ. Keep one.")
    records = records.join(names, on="name", how="left").with_columns(known=pl.col("patient").is_not_null())
    records = _current(records.with_columns(patient=pl.coalesce("patient", "name")), origin)
    if strangers := records.filter(~pl.col("known"))["name"].n_unique():
        notes.append(f"Left out the records of {strangers:,} people who have no Patient resource.")
    records = _in_one_zone(records.filter("known"), asked.filter(place=ENTRY))
    # FHIR has no observation period. It runs from a patient's own first record to their last.
    periods = (
        records.filter(pl.col("latest") < UNDATED[1])
        .group_by("patient")
        .agg(start=pl.col("latest").min(), end=pl.col("earliest").max())
    )
    events = records.join(asked, on="concept").select(
        "place", "patient", "earliest", "latest", "value", "unit"
    )
    identified_by = "Patient.id, Patient.identifier and Patient.link"
    return ClinicalHistory(
        merged.people, periods, events, merged.aliases, identified_by, absent, notes + merged.notes
    )


def fhir_identifiers(files: Sequence[File], origin: str) -> pl.Series:
    """Every Patient's id and record numbers."""
    merged = _people(_with_patients(_read(files, (), origin), origin)[1], origin)
    return pl.concat([merged.people["patient"], merged.aliases["alias"]])


def _with_patients(rows: pl.DataFrame, origin: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows with their ids in canonical form, and those of the Patient resources."""
    rows = rows.with_columns(_canonical(rows["patient"]), spelled="patient")
    patients = _current(rows.filter(kind="Patient"), origin)
    if patients.is_empty():
        raise ConfideError(f"{origin}: the export has no Patient resource. Export that type too.")
    return rows, patients.with_columns(_canonical(patients["alias"]), _canonical(patients["link"]))


def _value(names: pl.Series) -> pl.Series:
    return names.str.replace(r"^[^|]*\|", "")


def _canonical(names: pl.Series) -> pl.Series:
    """The canonical form of ids, and of identifiers written as `system|value`."""
    return names.str.extract(r"^([^|]*\|)").fill_null("") + canonical_form(_value(names))


def _people(patients: pl.DataFrame, origin: str) -> Merged:
    numbers = patients.filter("ties").select("patient", name="alias")
    numbers = numbers.with_columns(alias=record_numbers(_value(numbers["name"]))).drop_nulls()
    links = patients.select("patient", name="link", alias=_value(patients["link"]))
    entries = patients.select("patient", "spelled", "sex", "year", "month", "day", "died").unique()
    return merge(entries, pl.concat([numbers, links]), origin)


def _in_one_zone(records: pl.DataFrame, entry: pl.DataFrame) -> pl.DataFrame:
    """Days counted in the zone of each patient's first entry record, so that mixed zones keep their order."""
    zones = (
        records.join(entry, on="concept", how="semi")
        .sort("instant", "offset")
        .filter(pl.col("latest") == pl.col("latest").min().over("patient"))
        .group_by("patient")
        .agg(zone=pl.col("offset").drop_nulls().first())
    )
    day = ((pl.col("instant") + pl.col("zone")) // 86_400).cast(pl.Int32).cast(pl.Date)
    return records.join(zones, on="patient", how="left").with_columns(
        earliest=day.fill_null(pl.col("earliest")), latest=day.fill_null(pl.col("latest"))
    )


def _concepts(
    files: Sequence[File], vocabulary: Store, sets: dict[str, ConceptSet]
) -> tuple[pl.DataFrame, dict[str, str], list[str]]:
    """The codes that each place asks for; why some places cannot be answered; and notes."""
    codes = {
        place: {spelling(c) for c in wanted.concepts if isinstance(c, str)} for place, wanted in sets.items()
    }
    omop = {
        place: wanted
        for place, wanted in sets.items()
        if wanted.descendants or any(isinstance(concept, int) for concept in wanted.concepts)
    }
    causes, notes = {}, []
    if vocabulary.has_rows("concept"):
        resolved = resolve(vocabulary, omop)
        causes, notes = resolved.causes, resolved.notes
        listed = codes_of(vocabulary, set().union(*resolved.ids.values())).iter_rows()
        by_id = {concept_id: spelling(f"{system}:{code}") for concept_id, system, code in listed}
        for place, ids in resolved.ids.items():
            codes[place] |= {by_id[concept_id] for concept_id in ids if concept_id in by_id}
    else:
        causes = dict.fromkeys(
            omop,
            "FHIR has neither concept ids nor descendants. Put Athena's CONCEPT.csv and CONCEPT_ANCESTOR.csv "
            "beside the export, or list the codes themselves",
        )
    has_encounters = any(
        "encounter" in file.plain.name or file.plain.parent.name == "encounter" for file in files
    )
    for place, named in codes.items():
        systems = {code.partition(":")[0] for code in named}
        if "VISIT" in systems and not has_encounters:
            causes.setdefault(place, "visits need a file such as Encounter.ndjson. Export that type too")
        if systems.isdisjoint(_READ):
            causes.setdefault(
                place, f"from FHIR only {', '.join(sorted(_READ))} codes are read. Add such a code"
            )
        elif unread := ", ".join(sorted(systems - _READ)):
            notes.append(f"{place}: its {unread} codes are not read from FHIR.")
    pairs = [(place, code) for place in codes if place not in causes for code in codes[place]]
    return pl.DataFrame(pairs, schema={"place": pl.String, "concept": pl.String}, orient="row"), causes, notes


def _read(files: Sequence[File], concepts: Container[str], origin: str) -> pl.DataFrame:
    rows = (row for file in files for row in _file_rows(file, concepts))
    batches = [_ROW.to_frame()]
    while batch := list(islice(rows, _BATCH)):
        batches.append(pl.from_dicts(batch, schema=_ROW))
        check_size(sum(map(len, batches)), origin)
    return pl.concat(batches)


def _current(rows: pl.DataFrame, origin: str) -> pl.DataFrame:
    """The newest version of each resource. Of two equally new ones, a withdrawal wins."""
    resource, patient = ("kind", "id"), pl.col("patient")
    newest = pl.col("updated") == pl.col("updated").max().over(resource)
    void = pl.col("void").fill_null(False) | patient.is_null()
    stands = ~void & (pl.col("id").is_null() | (newest & ~(newest & void).any().over(resource)))
    rows = rows.with_columns(stands=stands, superseded=~stands & ~void)
    # One patient's resource must not take away another's.
    disputed = rows.join(rows.filter("superseded"), on=resource, how="semi").drop_nulls("patient")
    if len(disputed := disputed.filter(patient.n_unique().over(resource) > 1)):
        raise ConfideError(
            f"{origin}: the {disputed['kind'][0]} {shown(disputed['id'][0])} has versions about two patients. "
            "Keep the right version, or give each resource an id of its own."
        )
    return rows.filter("stands")


def _file_rows(file: File, concepts: Container[str]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(file.lines(MAX_LINE_BYTES), 1):
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            resource = from_json(line, allow_inf_nan=False)
        except ValueError as error:
            raise ConfideError(
                f"{file}: line {number}: not a whole JSON resource ({error}). "
                "A bulk export has one resource on each line; download the file again."
            ) from None
        try:
            yield from _rows(resource, concepts)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else "a field is absent or has another shape"
            raise ConfideError(
                f"{file}: line {number}: not valid FHIR R4: {cause}. Mend that line."
            ) from None


def _rows(resource: Json, concepts: Container[str]) -> Iterator[dict[str, Any]]:
    kind = resource["resourceType"]
    if kind == "Bundle":
        for entry in resource.get("entry") or ():
            yield from _rows(entry["resource"], concepts) if "resource" in entry else ()
    if kind != "Patient" and kind not in resources.DATED_BY:
        return
    updated = datetime.fromisoformat(resources.at(resource, "meta.lastUpdated") or "1900-01-01")
    row: dict[str, Any] = {
        "kind": kind,
        "id": None if resource.get("id") is None else str(resource["id"]),
        "updated": updated.replace(tzinfo=updated.tzinfo or UTC).timestamp(),
    }
    if kind == "Patient":
        row |= _person(resource)
        for written in resource.get("identifier") or ():
            yield row | {"alias": resources.identifier(written), "ties": resources.is_record_number(written)}
        for link in resource.get("link") or ():
            yield row | {"link": resources.referred_to(link["other"])}
        yield row
        return
    row["patient"] = resources.referred_to(resource.get("subject") or {})
    row["void"] = not resources.happened(resource)
    if not row["void"]:
        row["earliest"], row["latest"] = resources.when(resource)
        row["instant"], row["offset"] = resources.clock(resource, row["latest"])
        for concept, value, unit in resources.findings(resource):
            if concept in concepts:
                yield row | {"concept": concept, "value": value, "unit": unit}
    yield row


def _person(patient: Json) -> dict[str, Any]:
    born, died = patient.get("birthDate"), patient.get("deceasedDateTime")
    sex = (patient.get("gender") or "").lower()
    return {
        "patient": str(patient["id"]),
        "sex": sex if sex in ("female", "male") else None,
        "died": resources.span(died)[0] if died else None,
        **dict(zip(("year", "month", "day"), resources.date_parts(born) if born else (), strict=False)),
    }
