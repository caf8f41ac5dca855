"""Validating a saved model at sites that did not train it."""

from confide.methods import evaluation, fitting
from confide.methods.schedule import Phase
from confide.methods.steps import Plan, Steps
from confide.methods.task import Task
from confide.methods.tasks.saved import origin
from confide.results.result import Result
from confide.study import Study


def _phases(study: Study) -> dict[str, Phase]:
    fitting.check_model(study)
    return evaluation.phases(study)


def _run(plan: Plan) -> Steps[Result]:
    assert plan.saved, "`saved_model` demands one"
    evaluated = yield from evaluation.evaluate(plan, plan.saved.model)
    return Result(plan.study, plan.saved.predictor, {"validated_model": origin(plan.saved)} | evaluated)


VALIDATE = Task(_phases, _run, trains=False)
