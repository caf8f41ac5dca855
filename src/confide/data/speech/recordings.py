"""A column of recordings, as MFCCs or as a frozen network's vectors."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from confide.data.arrays.files import read_files
from confide.data.arrays.reading import FeatureSource
from confide.data.pretrained.frozen import encodings
from confide.data.speech.settings import Encoded, Recording
from confide.extras import needed

MAX_BYTES = 8 * 2**30
# Raise it with any change to what a recording's vector is, so that no cached one is used.
_RECIPE = 1


def read_recordings(feature: Recording, reading: FeatureSource) -> dict[str, NDArray[np.float32]]:
    needed("soundfile", "speech", f"The feature `{reading.name}`")
    from confide.data.speech.audio import read_audio
    from confide.data.speech.listening import listener_of

    name, column = reading.name, reading.column(feature.columns(reading.name))
    if not isinstance(feature, Encoded):
        listener, shape = listener_of(feature), feature.shapes(name)[name]
        return {
            name: read_files(
                reading, column, shape, lambda file: listener(read_audio(file)), largest=MAX_BYTES
            )
        }

    # Every file is checked before the first is encoded, which takes far longer.
    checked: list[tuple[bytes, Path]] = []

    def check(file: Path) -> NDArray[np.float32]:
        checked.append((hashlib.sha256(read_audio(file).data).digest(), file))
        return np.zeros(1, np.float32)

    def load(device: str) -> Callable[[Path], Any]:
        listener = listener_of(feature)
        listener.network.to(device)
        return lambda file: listener(read_audio(file))

    named = np.flatnonzero(read_files(reading, column, (1,), check, largest=MAX_BYTES) == 0)
    vectors = reading.blank((feature.width,))
    recipe = f"speech {_RECIPE} {feature.model_dump_json(exclude={'column'})}"
    for row, vector in zip(named, encodings(feature.pretrained(), recipe, checked, load), strict=True):
        vectors[row] = vector
    return {name: vectors}
