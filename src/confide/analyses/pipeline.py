"""A whole study: its task sets both the schedule of releases and the steps that the lead takes."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from confide.analyses import guard, screening
from confide.analyses.analysis import Task
from confide.analyses.compare.analysis import COMPARE
from confide.analyses.compare_sites.analysis import COMPARE_SITES
from confide.analyses.describe.analysis import DESCRIBE
from confide.analyses.regress.analysis import REGRESS
from confide.analyses.result import Result
from confide.analyses.select.analysis import SELECT
from confide.analyses.train.analysis import TRAIN
from confide.analyses.transfer.analysis import TRANSFER
from confide.analyses.validate.analysis import VALIDATE
from confide.analyses.vertical.schedule import VERTICAL, VerticalSchedule
from confide.errors import ConfideError
from confide.federation.steps import Plan, Steps
from confide.kernel import accounting
from confide.kernel.schedule import Schedule
from confide.learning import personalising
from confide.plugins import installed
from confide.study import Study

TASKS: dict[str, Task] = {
    "compare": COMPARE,
    "compare_sites": COMPARE_SITES,
    "describe": DESCRIBE,
    "regress": REGRESS,
    "select": SELECT,
    "train": TRAIN,
    "transfer": TRANSFER,
    "validate": VALIDATE,
    "vertical": VERTICAL,
    "vertical_predict": VERTICAL,
}


def task_of(study: Study) -> Task:
    return installed(study.task, TASKS, group="confide.tasks", key="task")


@lru_cache(maxsize=16)
def schedule_of(study: Study) -> Schedule:
    """The study's releases, or ConfideError if its settings cannot work together."""
    if study.compare and study.task != "compare":
        raise ConfideError('compare: this table needs task = "compare". Add that line, or remove the table.')
    if study.cross_validation and study.task not in ("train", "compare"):
        raise ConfideError(f'cross_validation: task = "{study.task}" has no folds. Remove the table.')
    phases = task_of(study).phases(study)
    personalising.check(study, phases)
    guard.check(study)
    if screening.applies(study):
        phases = screening.phases(study, phases) | phases
    return (VerticalSchedule if study.vertical else Schedule)(study, phases)


def run(plan: Plan) -> Steps[Result]:
    task = task_of(plan.study)
    result = yield from (guard.guarded(plan, task.run) if screening.applies(plan.study) else task.run(plan))
    summary = {"privacy": privacy_figures(plan.schedule, plan.batches), "site_names": list(plan.sites)}
    return replace(result, metrics=summary | result.metrics)


def privacy_figures(schedule: Schedule, batches: int = 1) -> dict[str, Any]:
    privacy = schedule.study.privacy
    spent = accounting.study_epsilon(schedule.spending(batches), privacy.delta, privacy.epsilon)
    return {
        # JSON has no infinity.
        "epsilon": "inf" if privacy.exact else privacy.epsilon,
        "delta": privacy.delta,
        "epsilon_spent": "inf" if privacy.exact else spent,
        "exact": privacy.exact,
        "colluding_sites": privacy.colluding_sites,
    } | ({"min_group": privacy.min_group} if privacy.exact else {})
