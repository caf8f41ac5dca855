"""A study as users give it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from confide.analyses.pipeline import schedule_of
from confide.errors import ConfideError, ErrorCode, coded
from confide.study import Study, load_study, parse_study
from confide.vocabulary import argument

StudySource = str | os.PathLike[str] | Mapping[str, Any] | Study


@coded(ErrorCode.STUDY)
def parsed(source: StudySource) -> tuple[Study, str]:
    """The study, and what messages call it."""
    if isinstance(source, Study):
        return source, source.name
    if isinstance(source, Mapping):
        return parse_study(source), "study"
    return load_study(Path(source)), str(source)


def runnable(source: StudySource) -> Study:
    """The study, once it is known that its settings work together."""
    study, origin = parsed(source)
    try:
        with coded(ErrorCode.STUDY):
            schedule_of(study)
    except ConfideError as error:
        raise ConfideError(f"{origin}: {error}", error.code) from None
    return study


def at_epsilon(study: Study, epsilon: float) -> Study:
    document = study.document()
    document["privacy"]["epsilon"] = epsilon
    if epsilon == float("inf"):
        document.get("training", {}).pop("min_sites", None)
    else:
        document["privacy"].pop("min_group", None)
    return parse_study(document, argument("epsilon"))


def without_privacy(study: Study) -> Study:
    """For a yardstick, which nobody is sent: no noise, and no smallest group."""
    document = at_epsilon(study, float("inf")).document()
    document["privacy"]["min_group"] = 1
    return parse_study(document)
