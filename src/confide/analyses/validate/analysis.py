"""Validating a saved model at sites that did not train it."""

from confide.analyses.analysis import Task
from confide.analyses.result import Result
from confide.analyses.saved import origin
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning import fitting
from confide.learning.evaluation import evaluating
from confide.study import Study


def _phases(study: Study) -> dict[str, Phase]:
    fitting.check_model(study)
    return evaluating.phases(study)


def _run(plan: Plan) -> Steps[Result]:
    assert plan.saved, "`saved_model` demands one"
    evaluated = yield from evaluating.evaluate(plan, plan.saved.model)
    return Result(plan.study, plan.saved.predictor, {"validated_model": origin(plan.saved)} | evaluated)


VALIDATE = Task(_phases, _run, trains=False)
