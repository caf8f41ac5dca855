"""Each row's text: its cell, the file that the cell names, or its patient's notes around its time."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from confide.data.arrays.files import check_size, files_of
from confide.data.arrays.reading import EVERYONE, FeatureSource
from confide.data.tables.decoding import as_utf8
from confide.data.tables.files import READERS, ending, read_file
from confide.data.tables.identifiers import people_in
from confide.data.tables.mapping import Mapping, Rule
from confide.data.tables.problems import Problems, shown
from confide.data.tables.table import Column, Table
from confide.data.text.settings import Notes, Written
from confide.data.times import GIVE_ZONE, moments_of
from confide.errors import ConfideError
from confide.files import is_hidden
from confide.wording import counted

NOTES_FOLDER = "notes"
MAX_CHARACTERS = 1_000_000
_SPELLINGS = {"time": ("time", "timestamp", "date"), "text": ("text", "note")}


def passages(feature: Written, reading: FeatureSource) -> list[list[str]]:
    """The texts of each row, none blank. Every fault is raised before any text is encoded."""
    column, problems = reading.column(feature.column or (reading.name,)), Problems()
    if feature.notes:
        found = _gathered(feature.notes, column, reading, problems)
    else:
        texts = _from_files(column, reading, problems) if feature.files else _texts(column, problems)
        found = [[text] if text else [] for text in texts]
    problems.raise_any()
    return found


def _texts(column: Column, problems: Problems) -> list[str]:
    texts = column.values.cast(pl.String).fill_null("")
    problems.cells(
        column,
        texts.str.len_chars() > MAX_CHARACTERS,
        f"A text may have {MAX_CHARACTERS:,} characters. Check for an unclosed quote, or divide it into notes.",
    )
    return [_tidy(text) for text in texts]


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip().removeprefix("\ufeff")


def _from_files(column: Column, reading: FeatureSource, problems: Problems) -> list[str]:
    texts = [""] * len(column.values)
    for row, file in enumerate(files_of(reading, column, reading.file, problems)):
        with problems.collecting():
            if file:
                check_size(file, 4 * MAX_CHARACTERS)
                texts[row] = _tidy(
                    as_utf8(file.read_bytes(), str(file), reading.mapping.file.encoding).decode()
                )
                if "\0" in texts[row] or texts[row].startswith(("%PDF", "{\\rtf")):
                    raise ConfideError(
                        f"{file}: not plain text. Save it as text in UTF-8, or blank its cell."
                    )
    return texts


def _gathered(
    settings: Notes, anchors: Column, reading: FeatureSource, problems: Problems
) -> list[list[str]]:
    """The notes in each row's window. Each note names its own patient, so it enters no other patient's row."""
    if reading.people is None or reading.mapping.patient is None:
        raise ConfideError(
            f"features.{reading.name}: give `data.patient`, the column that ties notes to a person's rows."
        )
    zone = reading.mapping.file.time_zone or settings.time_zone

    def times(column: Column) -> pl.DataFrame:
        return moments_of(column, zone, problems, mend=f"{GIVE_ZONE}.")

    def owners(patients: pl.Series, stays: Sequence[Column]) -> list[tuple[Any, ...]]:
        return list(zip(patients, *(people_in(stay, Problems()) for stay in stays), strict=True))

    notes: dict[tuple[Any, ...], set[tuple[datetime, datetime, str]]] = defaultdict(set)
    for patient, text, time, *stays in _note_tables(settings, reading, reading.mapping.patient):
        texts, written = _texts(text, problems), times(time)
        undated = written["local"].is_null() & pl.Series(list(map(bool, texts)), dtype=pl.Boolean)
        problems.cells(time, undated, "A note needs its time. Fill it in, or remove the row.")
        keys = owners(people_in(patient, problems), stays)
        for key, (start, _, timed), note in zip(keys, written.iter_rows(), texts, strict=True):
            if start and note and None not in key:
                # A note with a bare date may have been written at the very end of that day.
                notes[key].add((start, start + timedelta(days=not timed, microseconds=timed - 1), note))

    before, after = timedelta(settings.before), timedelta(settings.after)
    keys = owners(reading.people, [reading.column(settings.admission)] if settings.admission else [])
    found = [
        [
            note
            for start, end, note in sorted(notes.get(key, ()))
            if time and -before <= start - time and end - time < after
        ]
        for key, time in zip(keys, times(anchors)["local"], strict=True)
    ]
    reading.note(
        f"{counted(sum(map(len, notes.values())), 'distinct note')} read; "
        f"{counted(sum(not own for own in found), 'row')} with none in the window"
    )
    return found


def _note_tables(settings: Notes, reading: FeatureSource, patient: str) -> list[list[Column]]:
    """Of each table in the folder of notes: the patient, the text, the time and, if asked for, the admission."""
    given, file = reading.mapping.rules, reading.mapping.file
    rules = {name: given.get(f"{reading.name}.{name}") or Rule() for name in ("text", "time")}
    rules |= {name: given.get(name) or Rule() for name in settings.admission[:1]}
    mapping = Mapping.of(rules, _SPELLINGS | dict.fromkeys(settings.admission[:1], settings.admission))
    own = reading.mapping.site_names([patient])
    request = file.request(mapping.site_names(list(rules)) | own, patient=own)
    needed = ", ".join(map(shown, (patient, *rules)))
    folder = reading.folder / NOTES_FOLDER

    def columns(table: Table) -> list[Column]:
        found = [reading.mapping.apply(table, [patient]).find(patient)]
        found += [next(iter(mapping.apply(table, [name]).columns), None) for name in rules]
        for name in (name for name, column in zip((patient, *rules), found, strict=True) if not column):
            raise ConfideError(
                f"{table.origin}: no column {shown(name)}. Notes need {needed}. Rename it, or "
                f'give its name in the mapping file, as in [columns."{reading.name}.time"].'
            )
        return list(filter(None, found))

    paths = [
        reading.file(f"{NOTES_FOLDER}/{path.name}", str(folder))
        for path in sorted(folder.glob("*"))
        if ending(path) in READERS and not is_hidden(path.name)
    ]
    if not paths:
        raise ConfideError(f"{folder}: no table of notes. Put them there, with {needed}.")
    for path in paths:
        reading.claim(path, EVERYONE, str(folder))
    return [columns(table) for path in paths for table in read_file(path, request)]
