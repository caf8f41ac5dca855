"""From nothing to a calibrated model: prepare, train, recalibrate."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from confide.data.encoding import Encoding
from confide.errors import ConfideError
from confide.federation.census import Census
from confide.federation.steps import Ask, Plan, Steps
from confide.kernel.schedule import MAX_BATCHES, Phase
from confide.learning import recalibration
from confide.learning.federating import method_of
from confide.learning.federating.local_training import batch_size
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start, starting_point
from confide.learning.federating.validation import Validation
from confide.learning.forests import growing
from confide.learning.networks import MODELS, model_class
from confide.learning.networks.base import MAX_WEIGHTS
from confide.learning.networks.building import without_values
from confide.learning.predictor import Predictor
from confide.learning.preprocessing import preparation
from confide.learning.totals import Count
from confide.study import Study

MAX_COLUMNS = 20_000
VALIDATION_CENSUS = "validation census"


class Validating(NamedTuple):
    """The validation patients, if the study has any, and the number of sites that counted them."""

    census: Count | None
    sites: int


def phases(study: Study) -> dict[str, Phase]:
    """The releases of fitting, or ConfideError if the study's settings cannot work together."""
    if not study.data.split[0]:
        raise ConfideError("data.split: give train a share above 0.")
    counting = {VALIDATION_CENSUS: Phase(Census, "validation", 0.1)}
    if growing.is_forest(study):
        check_model(study)
        return counting | growing.phases(study)
    method = method_of(study)
    method.check(study)
    preparation.check(study)
    check_model(study)
    rounds = method.phase(study)
    return {
        **counting,
        **preparation.phases(study),
        "training": rounds,
        "validation": Phase(Validation, "validation", 0.9, releases=rounds.rounds or rounds.releases),
        "recalibration": recalibration.phase(study),
    }


def check_model(study: Study) -> int:
    """The number of the model's weights, or ConfideError if it cannot be built."""
    model, columns = model_class(study), Encoding(study).width
    model.check(study)
    if columns > MAX_COLUMNS:
        raise ConfideError(
            f"features: they make {columns:,} columns; the limit is {MAX_COLUMNS:,}. List fewer levels."
        )
    module = without_values(study)
    if list(module.array_shapes.items()) != list(study.array_shapes.items()):
        taken, given = (
            ", ".join(f"`{name}` ({' × '.join(map(str, shape))})" for name, shape in shapes.items()) or "none"
            for shapes in (module.array_shapes, study.array_shapes)
        )
        raise ConfideError(
            f"model.kind: the study's features give the arrays {given}, and `{study.model.kind}` takes {taken}. "
            "Name a model for that kind of feature, or remove the feature."
        )
    foreign = [key for other in MODELS for key in MODELS.load(other).own_keys if key not in model.own_keys]
    for key in (*foreign, *(() if module.draws else ("dropout",))):
        if getattr(study.model, key):
            raise ConfideError(f"model.{key}: `{study.model.kind}` has no such setting. Remove it.")
    weights = sum(p.numel() for p in module.parameters())
    if weights > MAX_WEIGHTS:
        raise ConfideError(
            f"model: it has {weights:,} weights; the limit is {MAX_WEIGHTS:,}. Narrow `hidden`."
        )
    return weights


def count_validation(plan: Plan, phase: str = VALIDATION_CENSUS) -> Steps[Validating]:
    """Once a study, however many models it fits. It also sets the sampling rate of local training."""
    study = plan.study
    validating, sites = None, len(plan.sites)
    if plan.has(phase):
        total = yield Ask(phase, Census())
        validating, sites = Count.of(total), len(total.sites)
    if plan.schedule.trains_locally and validating:
        # The rate sets the train part's schedule, so it must not depend on a release from that part.
        per_site = validating.weight * study.data.split[0] / study.data.split[1] / sites
        plan.batches = min(MAX_BATCHES, max(1, round(per_site / batch_size(study))))
    return Validating(validating, sites)


def fit(
    plan: Plan,
    counted: Validating | None = None,
    begin: Callable[[Plan, preparation.Prepared], Start] = starting_point,
) -> Steps[tuple[Predictor, dict[str, Any]]]:
    """The calibrated model, and the metrics of its training."""
    study = plan.study
    validating, sites = counted or (yield from count_validation(plan))
    honest = 1 if plan.schedule.trains_locally else max(1, sites - study.privacy.colluding_sites)
    prepared = yield from preparation.prepare(plan, noise=plan.schedule.noise * math.sqrt(sites / honest))
    counts = {"train": prepared.count, "validation": validating}
    metrics = {"participants": {part: count.figures() for part, count in counts.items() if count}}
    if growing.is_forest(study):
        predictor, grown = yield from growing.grow(plan, prepared)
        return predictor, metrics | grown
    start = begin(plan, prepared)
    rounds = Rounds(plan, start, validating, sites)
    yield from method_of(study).train(plan, start, rounds)
    best, predictor = rounds.best()
    predictor = yield from recalibration.recalibrate(plan, prepared, predictor)
    return predictor, metrics | {"rounds": rounds.figures, "best_round": best}
