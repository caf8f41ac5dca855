"""A site's personal model. It has no noise, so it is no part of a result's files, and is never sent.

It is one file that means nothing without the shared result: beside that folder at a real site, and in its
subfolder `personal` after a simulation, which has every site's.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from confide.errors import ConfideError
from confide.learning.predictor import Predictor
from confide.study import Study

FOLDER = "personal"
_FORMAT = {"confide": "personal model", "format": "1"}
_TENSORS = ("weights", "slope", "offset")


@dataclass(frozen=True)
class Personal:
    """`figures` compare it with the shared model on the site's own patients, and say which one was `kept`."""

    site: str
    predictor: Predictor
    figures: dict[str, Any]

    def to_bytes(self, shared: Predictor) -> bytes:
        tensors = {name: np.ascontiguousarray(getattr(self.predictor, name)) for name in _TENSORS}
        facts = {"site": self.site, "shared": _fingerprint(shared), "figures": json.dumps(self.figures)}
        return safetensors.numpy.save(tensors, _FORMAT | facts)

    @classmethod
    def load(cls, path: Path, study: Study, shared: Predictor) -> Self:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                facts, tensors = file.metadata(), {name: file.get_tensor(name) for name in _TENSORS}
            if not _FORMAT.items() <= facts.items():
                raise ValueError("it is in another format")
            if facts["shared"] != _fingerprint(shared):
                raise ValueError("it belongs to another result")
            predictor = shared.but(**tensors)
            predictor.check(study)
            return cls(facts["site"], predictor, dict(json.loads(facts["figures"])))
        except (
            OSError,
            LookupError,
            ValueError,
            TypeError,
            AttributeError,
            safetensors.SafetensorError,
        ) as error:
            raise ConfideError(
                f"{path}: this personal model cannot be used ({str(error).splitlines()[0]}). "
                "Restore it from a copy, or move it away."
            ) from None


def personal_file(folder: Path) -> Path:
    """Where a real site keeps its own: outside the folder, so that a copy of the result does not hold it."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.personal.safetensors")


def _fingerprint(shared: Predictor) -> str:
    return hashlib.sha256(shared.weights.astype("<f4").tobytes()).hexdigest()
