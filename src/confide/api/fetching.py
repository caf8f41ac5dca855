"""Downloading a study's pretrained weights ahead of time."""

from pathlib import Path

from confide.api.studies import StudySource, runnable
from confide.data.pretrained import weights
from confide.errors import ErrorCode, coded
from confide.study import Study


def fetch(study: StudySource, to: str | Path | None = None) -> list[Path]:
    """Download the pretrained models that a study names.

    Args:
        study: A study file, or a dictionary of its tables.
        to: A folder that gets copies, for a site with no internet.

    Returns:
        Each model's folder.

    Raises:
        ConfideError: The study is not valid, or a model cannot be downloaded.
    """
    with coded(ErrorCode.INSTALLATION):
        return weights.fetch(runnable(study), None if to is None else Path(to))


def make_ready(study: Study) -> None:
    """Fetch what a study that will now run needs, and find a model that cannot be built before anything is spent."""
    with coded(ErrorCode.INSTALLATION):
        fetched = weights.fetch(study)
    if fetched and study.array_shapes:
        from confide.learning.networks.building import build

        for each in [own for _, own in study.candidates] or [study]:
            build(each, 1, 1)
