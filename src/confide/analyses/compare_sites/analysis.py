"""Every site's own model against every site, with the federated model beside them."""

from collections.abc import Mapping
from typing import Any

from confide.analyses.analysis import Task
from confide.analyses.result import Result
from confide.analyses.train.analysis import TRAIN
from confide.errors import ConfideError
from confide.federation.scopes import alone, own_phases
from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning import fitting
from confide.learning.evaluation.groups import ask_sites, by_group, row
from confide.learning.evaluation.tally import Tally
from confide.learning.evaluation.tallying import locate
from confide.learning.predictor import Predictor
from confide.study import Study

_PURPOSE = "for each site's own model and the federated one, "


def _phases(study: Study) -> dict[str, Phase]:
    """A site repeats the fitting by itself, so its model and the federated one get half the budget each."""
    together = fitting.phases(study)
    if not all(phase.query.one_step for phase in together.values()):
        raise ConfideError(
            f'task: "compare_sites" trains twice on each patient, which {study.training.method} cannot share '
            'its budget with. Set training.method = "fedsgd".'
        )
    if not study.data.split[2]:
        raise ConfideError(
            'data.split: task = "compare_sites" scores on the test part. Give it a share above 0.'
        )
    return {
        **TRAIN.phases(study),
        **own_phases(together),
        "site models' predictions": Phase(Tally, "test", 0.1, purpose=_PURPOSE),
        "site models": Phase(Tally, "test", 1.5, alone=True, purpose=_PURPOSE),
    }


def _run(plan: Plan) -> Steps[Result]:
    result = yield from TRAIN.run(plan)
    own = yield from _own_models(plan)
    patients = result.metrics["participants"]["test"]["patients"]
    result.metrics["site_models"] = yield from table(plan, result.model, own, patients)
    return result


COMPARE_SITES = Task(_phases, _run)


def _own_models(plan: Plan) -> Steps[dict[str, Predictor]]:
    own = {}
    for site in plan.sites:
        if site in plan.screen.small_sites:
            continue
        fitted = yield from alone(
            site, fitting.fit(Plan(plan.schedule, (site,), plan.seed, screen=plan.screen))
        )
        if fitted and fitted[1]["participants"]["train"]["patients"] >= plan.study.privacy.min_group:
            own[site] = fitted[0]
    return own


def table(
    plan: Plan, federated: Predictor, own: Mapping[str, Predictor], patients: float
) -> Steps[dict[str, Any]]:
    """By head, each model's figures at each site. One query scores all the models, under one bound."""
    design = yield from locate(plan, "site models' predictions", (federated, *own.values()), patients)
    sites = yield from ask_sites(plan, "site models", design, None)
    columns = [
        {
            "sites": rows,
            "all_sites": row(design, column, [site[column] for site in sites.values()]) if sites else {},
        }
        for column, rows in enumerate(by_group(design, sites))
    ]
    heads = len(plan.study.heads)
    return {
        head.name: {
            "federated": columns[index],
            "own": dict(zip(own, columns[index + heads :: heads], strict=True)),
        }
        for index, head in enumerate(plan.study.heads)
    }
