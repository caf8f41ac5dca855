"""The reader of each kind of feature.

A reader returns float32 arrays of the feature's `shapes`, each with a row for each row of the table. NaN means
missing. A vector comes under the feature's name. A row's arrays depend on that patient's data alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confide.data.arrays.keys import read_keys
from confide.data.arrays.motion import read_motion
from confide.data.arrays.reading import EVERYONE, Reading
from confide.data.brain.connectivity import read_connectivity
from confide.data.brain.volumes import read_volumes
from confide.data.codes.reading import read_codes
from confide.data.speech.recordings import read_recordings
from confide.data.tables.checking import Checker
from confide.data.tables.mapping import Mapping
from confide.data.text.readers import read_text, read_tokens, read_words
from confide.kernel.patients.stack import Stack
from confide.study import Study

Reader = Callable[[Any, Reading], dict[str, NDArray[np.float32]]]
READERS: dict[str, Reader] = {
    "codes": read_codes,
    "connectivity": read_connectivity,
    "keys": read_keys,
    "mfcc": read_recordings,
    "volume": read_volumes,
    "motion": read_motion,
    "spectrogram": read_recordings,
    "speech": read_recordings,
    "text": read_text,
    "tokens": read_tokens,
    "words": read_words,
}


def read_arrays(
    study: Study, checker: Checker, source: Path | None, mapping: Mapping, people: pl.Series | None
) -> dict[str, Stack]:
    """The site's folder is `source` or the folder that holds it; for a frame, the working directory."""
    folder = Path() if source is None else source if source.is_dir() else source.parent
    arrays: dict[str, Stack] = {}
    owners = {Path(column.origin).resolve(): EVERYONE for column in checker.table.columns}
    for name, feature in study.array_features.items():
        with checker.problems.collecting():
            read = READERS[feature.kind](feature, Reading(name, checker, folder, mapping, people, owners))
            arrays |= {array: Stack.of(read[array]) for array in feature.shapes(name) or [name]}
    return arrays
