"""What a kind of study provides."""

from collections.abc import Callable
from dataclasses import dataclass

from confide.analyses.result import Result
from confide.errors import ConfideError
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.study import Study


@dataclass(frozen=True)
class Task:
    """`phases` follows from the study alone, and raises ConfideError for settings that cannot work.

    Without `trains`, it fits no predictor, so there is nothing to compare or to forecast.
    """

    phases: Callable[[Study], dict[str, Phase]]
    run: Callable[[Plan], Steps[Result]]
    trains: bool = True


def refuse_model_settings(study: Study) -> None:
    """For a task on plain features that would ignore what a model's study says."""
    for table in ("preprocessing", "model", "training", "report"):
        if getattr(study, table).model_dump(exclude_defaults=True):
            raise ConfideError(
                f'{table}: task = "{study.task}" trains no model, and has no use for it. Remove it.'
            )
    for name in (*study.array_shapes, *study.vectors):
        raise ConfideError(f'features: task = "{study.task}" takes numbers and levels only. Remove `{name}`.')
