"""Downloading a study's pretrained weights ahead of time."""

from pathlib import Path

from confide.api.studies import StudySource, runnable
from confide.data.pretrained import weights
from confide.errors import ErrorCode, coded
from confide.learning.networks.building import build
from confide.study import Study


def fetch(study: StudySource, to: str | Path | None = None) -> list[Path]:
    """The folder of each pretrained model that the study names. `to` gets copies for a site with no internet."""
    with coded(ErrorCode.INSTALLATION):
        return weights.fetch(runnable(study), None if to is None else Path(to))


def make_ready(study: Study) -> None:
    """Fetch what a study that will now run needs, and find a model that cannot be built before anything is spent."""
    with coded(ErrorCode.INSTALLATION):
        fetched = weights.fetch(study)
    if fetched and study.array_shapes:
        for each in [own for _, own in study.candidates] or [study]:
            build(each, 1, 1)
