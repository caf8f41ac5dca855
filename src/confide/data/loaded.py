"""A site's records as they were read, and what its steward is shown of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from confide.data.encoding import divided
from confide.kernel.patients.records import Records
from confide.study import Study
from confide.wording import counted


@dataclass(frozen=True)
class Loaded:
    """`origin` names the source in messages. `notes` are for the steward, and must not leave the site.

    Where the rows are days to be scored, `days` has each one's `day`, and whether it has `enough` before it.
    `patient_column` is the site's own name for what identified people.
    """

    records: Records
    origin: str
    sites: pl.Series | None
    notes: tuple[str, ...]
    days: pl.DataFrame | None = None
    patient_column: str | None = None


def summarise(study: Study, loaded: Loaded) -> dict[str, Any]:
    """What the steward is shown of the data, ready for JSON. Outcomes and missing values count rows."""
    records = loaded.records.real()
    plain, vectors = divided(study, records.features)
    absent = dict(zip(study.features, np.isnan(plain).sum(axis=0).tolist(), strict=True))
    absent |= {name: int(np.isnan(values).any(axis=1).sum()) for name, values in vectors.items()}
    absent |= {name: stack.blank_rows() for name, stack in records.arrays.items()}
    people, notes = len(records) if records.people is None else records.people.n_unique(), list(loaded.notes)
    if records.patients is not None and (spellings := records.patients.n_unique()) > people:
        notes.append(
            f"{spellings:,} spellings name {counted(people, 'patient')}: identifiers that differ only in "
            "letter case, spaces or leading zeros are one person"
        )
    return {
        "rows": len(records),
        "patients": people,
        "patient_column": loaded.patient_column,
        "outcomes": {name: _outcome_counts(study, name, records) for name in study.outcomes},
        "features": {
            name: {"observed": len(records) - count, "missing": count} for name, count in absent.items()
        },
        "notes": notes,
    }


def _outcome_counts(study: Study, name: str, records: Records) -> dict[str, Any]:
    places = study.places_of(name)
    targets = records.targets[:, places]
    targets = targets[~np.isnan(targets[:, 0])]
    return study.outcomes[name].counts(targets) | {"missing": len(records) - len(targets)}
