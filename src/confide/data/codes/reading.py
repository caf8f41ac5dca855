"""Which of a set's candidate codes each row has, as bits."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confide.data.arrays.reading import FeatureSource
from confide.data.codes.settings import CodeSet
from confide.data.tables.code_lists import spellings
from confide.data.tables.problems import place_of, shown
from confide.errors import ConfideError

MAX_BYTES = 16_000_000_000


def read_codes(feature: CodeSet, reading: FeatureSource) -> dict[str, NDArray[Any]]:
    name, checker = reading.name, reading.checker
    columns = checker.columns(feature.columns(name), f"holds the codes of `{name}`")
    shape = len(checker.table), *feature.shapes(name)[name]
    if shape[0] * shape[1] > MAX_BYTES:
        raise ConfideError(
            f"{checker.table.origin}: a bit for each row and candidate of `{name}` passes the limit of 16 GB. "
            "Have the study list fewer candidates."
        )
    bits, candidates = np.zeros(shape, np.uint8), spellings(feature.candidates)
    notes = []
    for column in columns:
        found = column.codes.join(candidates, on="code", how="left")
        if len(others := found.filter(pl.col("place").is_null())):
            notes.append(
                f"{place_of(column)}: {len(others):,} of {len(found):,} codes, such as "
                f"{shown(others['code'].min())}, are not among the candidates of `{name}`"
            )
        row, place = found.drop_nulls().select("row", "place").to_numpy().T
        np.bitwise_or.at(bits, (row, place >> 3), (128 >> (place & 7)).astype(np.uint8))
    if columns and not bits.any():
        cause = notes[0] if notes else f"{place_of(columns[0])}: it holds no code"
        raise ConfideError(
            f"{cause}. Export the codes in the study's coding, or recode them in the mapping file."
        )
    checker.notes += notes
    return {name: bits}
