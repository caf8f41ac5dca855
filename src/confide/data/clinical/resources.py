"""What one FHIR R4 resource says: about whom, when, and which codes with which values."""

import calendar
import re
from collections.abc import Iterator
from datetime import date, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from confide.data.clinical.history import UNDATED
from confide.data.clinical.vocabulary import spelling

Json = dict[str, Any]
# A concept, with its value and unit if it has them.
Finding = tuple[str, float | None, str | None]

VOCABULARIES = {
    "snomed.info/sct": "SNOMED",
    "loinc.org": "LOINC",
    "hl7.org/fhir/sid/icd-10": "ICD10",
    "hl7.org/fhir/sid/icd-10-cm": "ICD10CM",
    "hl7.org/fhir/sid/icd-9-cm": "ICD9CM",
    "fhir.de/codesystem/bfarm/icd-10-gm": "ICD10GM",
    "ama-assn.org/go/cpt": "CPT4",
    "urn:oid:2.16.840.1.113883.6.96": "SNOMED",
    "urn:oid:2.16.840.1.113883.6.1": "LOINC",
    "urn:oid:2.16.840.1.113883.6.90": "ICD10CM",
}
VISITS = {"AMB": "OP", "EMER": "ER", "IMP": "IP", "ACUTE": "IP", "NONAC": "IP"}
# Where each kind of resource keeps its date, in order of preference.
DATED_BY = {
    "Observation": (
        "effectiveDateTime",
        "effectiveInstant",
        "effectivePeriod.end",
        "effectivePeriod.start",
        "issued",
    ),
    "Condition": ("recordedDate", "onsetDateTime", "onsetPeriod.start"),
    "QuestionnaireResponse": ("authored",),
    "Procedure": ("performedDateTime", "performedPeriod.start"),
    "Encounter": ("period.start",),
}
_NEVER_HAPPENED = {
    *("entered-in-error", "refuted", "differential", "cancelled"),
    *("not-done", "planned", "preparation", "registered"),
}
# LOINC's answers from "Not at all" to "Nearly every day", and the totals of PHQ-9 and GAD-7 with their items.
_FREQUENCIES = {"LA6568-5": 0, "LA6569-3": 1, "LA6570-1": 2, "LA6571-9": 3}
_TOTALS = {
    "44261-6": (
        "44250-9",
        "44255-8",
        "44259-0",
        "44254-1",
        "44251-7",
        "44258-2",
        "44252-5",
        "44253-3",
        "44260-8",
    ),
    "70274-6": ("69725-0", "68509-9", "69733-4", "69734-2", "69735-9", "69689-8", "69736-7"),
}
# In HL7's table 0203: a medical record number, a temporary one, and a patient's internal and external identifier.
# `MRN` is not in that table, but many systems write it.
_RECORD_NUMBERS = ("MR", "MRN", "MRT", "PI", "PT")
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ]\d\d:\d\d.*)?)?)?")
_LOINC_AT_END = re.compile(r"(?:^|[/#|:])(\d{4,7}-\d)$")


def at(resource: Json, path: str) -> Any:
    key, _, inner = path.partition(".")
    value = resource.get(key)
    return value.get(inner) if inner and value else value


def date_parts(text: str) -> tuple[int, int | None, int | None]:
    """Year, month and day as written."""
    if not (match := _DATE.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a FHIR date such as 2020-12-31")
    year, month, day = match.groups()
    return int(year), int(month) if month else None, int(day) if day else None


def span(text: str) -> tuple[date, date]:
    """The first and the last day that a date may mean."""
    year, month, day = date_parts(text)
    last_day = day or calendar.monthrange(year, month or 12)[1]
    return date(year, month or 1, day or 1), date(year, month or 12, last_day)


def when(resource: Json) -> tuple[date, date]:
    kind = resource["resourceType"]
    spans = [span(text) for path in DATED_BY[kind] if (text := at(resource, path))]
    if not spans:
        return UNDATED
    if kind == "Condition":
        # A diagnosis counts from when it was known: an onset filled in afterwards would leak the future.
        return max(first for first, _ in spans), max(last for _, last in spans)
    return spans[0]


def clock(resource: Json, day: date) -> tuple[float | None, float | None]:
    """The instant of a resource dated `day`, and its zone's offset, in seconds; if it gives them."""
    for path in DATED_BY[resource["resourceType"]]:
        text = at(resource, path) or ""
        if text[:10] == day.isoformat():
            moment = datetime.fromisoformat(text)
            offset = moment.utcoffset()
            return (None, None) if offset is None else (moment.timestamp(), offset.total_seconds())
    return None, None


def happened(resource: Json) -> bool:
    verified = resource.get("verificationStatus") or {}
    statuses = {resource.get("status")}
    statuses |= (
        {verified} if isinstance(verified, str) else {c.get("code") for c in verified.get("coding") or ()}
    )
    unfinished = resource["resourceType"] == "QuestionnaireResponse" and statuses & {"in-progress", "stopped"}
    return not (unfinished or statuses & _NEVER_HAPPENED)


def identifier(written: Json) -> str:
    return f"{written.get('system') or ''}|{written.get('value')}"


def is_record_number(written: Json) -> bool:
    """Any identifier but one that is coded as something else: a family may share an insurance number."""
    codes = {coding.get("code") for coding in at(written, "type.coding") or ()} - {None}
    return written.get("value") is not None and (not codes or not codes.isdisjoint(_RECORD_NUMBERS))


def referred_to(reference: Json) -> str | None:
    """The id of the patient, or `system|value` where the reference names one of their identifiers."""
    text = reference.get("reference")
    if not text:
        named = reference.get("identifier") and reference.get("type", "Patient").endswith("Patient")
        return identifier(reference["identifier"]) if named else None
    if search := re.search(r"Patient\?identifier=(.+)", text):
        return unquote(search[1])
    match = re.search(r"(?:^urn:uuid:|(?:^|/)Patient/|^)([^/]+)(?:/_history/[^/]+)?$", text)
    return match[1] if match else None


def findings(resource: Json) -> Iterator[Finding]:
    kind = resource["resourceType"]
    if kind == "QuestionnaireResponse":
        yield from _answers(resource)
    elif kind == "Encounter":
        if visit := VISITS.get(at(resource, "class.code")):
            yield f"VISIT:{visit}", None, None
    else:
        for part in (resource, *(resource.get("component") or ())):
            for coding in at(part, "code.coding") or ():
                if vocabulary := _vocabulary(coding.get("system") or ""):
                    yield spelling(f"{vocabulary}:{str(coding.get('code')).strip()}"), *_value(part)


@lru_cache(maxsize=1000)
def _vocabulary(system: str) -> str | None:
    return VOCABULARIES.get(re.sub(r"^https?://(www\.)?|/$", "", system.strip().lower()))


def _value(holder: Json) -> tuple[float | None, str | None]:
    if quantity := holder.get("valueQuantity"):
        # Beside a comparator, as in "<5", the number is a bound and not the value.
        if quantity.get("value") is None or quantity.get("comparator"):
            return None, None
        unit = quantity.get("code") or quantity.get("unit")
        return float(quantity["value"]), str(unit) if unit else None
    for key in ("valueInteger", "valueDecimal"):
        if holder.get(key) is not None:
            return float(holder[key]), None
    if re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", holder.get("valueString") or ""):
        return float(holder["valueString"]), None
    for coding in at(holder, "valueCodeableConcept.coding") or [holder.get("valueCoding") or {}]:
        for extension in (*(coding.get("extension") or ()), *(holder.get("extension") or ())):
            if extension.get("url", "").endswith(("/ordinalValue", "/itemWeight")):
                return _value(extension)
        if coding.get("code") in _FREQUENCIES:
            return float(_FREQUENCIES[coding["code"]]), None
    return None, None


def _items(parent: Json) -> Iterator[Json]:
    for item in parent.get("item") or ():
        yield item
        for holder in (item, *(item.get("answer") or ())):
            yield from _items(holder)


def _answers(response: Json) -> Iterator[Finding]:
    """Each answered item that a LOINC code names, and the totals that the response leaves to be added up."""
    numbers: dict[str, float] = {}
    for item in _items(response):
        names = (_LOINC_AT_END.search(item.get(key) or "") for key in ("linkId", "definition"))
        for code in {name[1] for name in names if name}:
            for value, unit in map(_value, item.get("answer") or ()):
                yield f"LOINC:{code}", value, unit
                if value is not None:
                    numbers[code] = value
    for total, items in _TOTALS.items():
        if total not in numbers and all(numbers.get(item) in (0, 1, 2, 3) for item in items):
            yield f"LOINC:{total}", sum(numbers[item] for item in items), None
