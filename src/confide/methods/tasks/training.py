"""The usual task: fit a model, and score it on the test patients or by cross-validation."""

from typing import Any

from confide.methods import cross_validation, evaluation, fitting
from confide.methods.schedule import Phase
from confide.methods.scopes import narrowed
from confide.methods.steps import Plan, Steps
from confide.methods.task import Task
from confide.results.predictor import Predictor
from confide.results.result import Result
from confide.study import Study
from confide.study.search import CrossValidation


def _phases(study: Study) -> dict[str, Phase]:
    if settings := study.cross_validation:
        return (
            cross_validation.fold_phases(settings)
            | cross_validation.fit_phases(study, settings)
            | cross_validation.held_out(evaluation.phases(study))
        )
    return fitting.phases(study) | evaluation.phases(study)


def _run(plan: Plan) -> Steps[Result]:
    if plan.study.cross_validation:
        return (yield from _cross_validate(plan, plan.study.cross_validation))
    return (yield from train_and_test(plan, fitting.fit(plan)))


def train_and_test(plan: Plan, fit: Steps[tuple[Predictor, dict[str, Any]]]) -> Steps[Result]:
    predictor, metrics = yield from fit
    evaluated = yield from evaluation.evaluate(plan, predictor)
    participants = metrics["participants"] | evaluated.get("participants", {})
    return Result(plan.study, predictor, metrics | evaluated | {"participants": participants})


def _cross_validate(plan: Plan, settings: CrossValidation) -> Steps[Result]:
    validating = yield from fitting.count_validation(plan)
    folds = yield from cross_validation.find_folds(settings)
    predictor, metrics = yield from cross_validation.fit(plan, folds, validating)
    testing = narrowed(plan, plan.study, cross_validation.held_out(evaluation.phases(plan.study)), "train")
    evaluated = yield from evaluation.evaluate(testing, predictor)
    metrics["cross_validation"] = cross_validation.figures(settings, folds)
    return Result(plan.study, predictor.without_folds(), evaluated | metrics)


TRAIN = Task(_phases, _run)
