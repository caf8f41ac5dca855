"""The usual task: fit a model, and score it on the test patients or by cross-validation."""

from typing import Any

from confide.analyses.analysis import Task
from confide.analyses.result import Result
from confide.federation.scopes import narrowed
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning import cross_validation, fitting
from confide.learning.evaluation import evaluating
from confide.learning.predictor import Predictor
from confide.study import Study
from confide.study.search import CrossValidation


def _phases(study: Study) -> dict[str, Phase]:
    if settings := study.cross_validation:
        return (
            cross_validation.fold_phases(settings)
            | cross_validation.fit_phases(study, settings)
            | cross_validation.held_out(evaluating.phases(study))
        )
    return fitting.phases(study) | evaluating.phases(study)


def _run(plan: Plan) -> Steps[Result]:
    if plan.study.cross_validation:
        return (yield from _cross_validate(plan, plan.study.cross_validation))
    return (yield from train_and_test(plan, fitting.fit(plan)))


def train_and_test(plan: Plan, fit: Steps[tuple[Predictor, dict[str, Any]]]) -> Steps[Result]:
    predictor, metrics = yield from fit
    evaluated = yield from evaluating.evaluate(plan, predictor)
    participants = metrics["participants"] | evaluated.get("participants", {})
    return Result(plan.study, predictor, metrics | evaluated | {"participants": participants})


def _cross_validate(plan: Plan, settings: CrossValidation) -> Steps[Result]:
    validating = yield from fitting.count_validation(plan)
    folds = yield from cross_validation.find_folds(settings)
    predictor, metrics = yield from cross_validation.fit(plan, folds, validating)
    testing = narrowed(plan, plan.study, cross_validation.held_out(evaluating.phases(plan.study)), "train")
    evaluated = yield from evaluating.evaluate(testing, predictor)
    metrics["cross_validation"] = cross_validation.figures(settings, folds)
    return Result(plan.study, predictor.without_folds(), evaluated | metrics)


TRAIN = Task(_phases, _run)
