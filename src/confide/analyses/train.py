"""task = "train": fit a model, and score it on the test patients or by cross-validation."""

from typing import Any

from confide.analyses.analysis import Analysis
from confide.analyses.result import Result
from confide.federation.scopes import narrowed
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning import cross_validation, fitting
from confide.learning.evaluation import evaluating
from confide.learning.personalising import check_personal
from confide.learning.predictor import Predictor
from confide.learning.report.write_up import Trained, trained_write_up
from confide.report.blocks import WriteUp
from confide.study import Study
from confide.study.analysis import ALL_TRAIN
from confide.study.search import CrossValidation


class Train(Analysis[Trained]):
    findings = Trained
    trains = takes_folds = personalises = True

    def default_split(self, document: dict[str, Any]) -> tuple[float, float, float] | None:
        return ALL_TRAIN if document.get("cross_validation") else None

    def check(self, study: Study) -> None:
        if study.cross_validation and study.data.split[2]:
            raise ValueError(
                "data.split: cross-validation tests on every train patient in turn. Remove the key, or give "
                "test a share of 0"
            )

    def phases(self, study: Study) -> dict[str, Phase]:
        phases = fitting.phases(study) | evaluating.phases(study) if not study.cross_validation else {}
        if settings := study.cross_validation:
            phases |= cross_validation.fold_phases(settings) | cross_validation.fit_phases(study, settings)
            phases |= cross_validation.held_out(evaluating.phases(study))
        check_personal(study, phases)
        return phases

    def run(self, plan: Plan) -> Steps[Result]:
        if plan.study.cross_validation:
            return (yield from _cross_validate(plan, plan.study.cross_validation))
        return (yield from train_and_test(plan, fitting.fit(plan)))

    def write_up(self, study: Study, findings: Trained) -> WriteUp:
        return trained_write_up(study, findings)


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
