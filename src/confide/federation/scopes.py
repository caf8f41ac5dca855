"""Several fits under one schedule. Each sees a plan of its own, and its asks name its fold and its candidate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from confide.errors import ConfideError
from confide.federation.steps import Ask, Plan, Steps, unscored_round
from confide.kernel.patients.parts import PartName
from confide.kernel.schedule import Phase, Schedule
from confide.study import Study

T = TypeVar("T")


def narrowed(plan: Plan, study: Study, phases: Mapping[str, Phase], part: PartName) -> Plan:
    """The plan of a step that has only `phases`, and so only their share of the budget of `part`."""
    schedule = Schedule(study, phases)
    whole, own = (
        sum(phase.share for phase in each.phases.values() if phase.part == part)
        for each in (plan.schedule, schedule)
    )
    schedule.noise = plan.schedule.noise * math.sqrt(whole / own)
    return replace(plan, schedule=schedule, on_round=lambda figures, rounds: None)


def relayed(steps: Steps[T], change: Callable[[Ask], Ask]) -> Steps[T]:
    total: Any = None
    while True:
        try:
            ask = steps.send(total)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        total = yield replace(change(ask), also_open=ask.also_open and tuple(map(change, ask.also_open)))


def announce(plan: Plan, step: str, number: int, count: int) -> None:
    plan.on_round({"step": step, **unscored_round(number)}, count)


def alone(site: str, steps: Steps[T]) -> Steps[T | None]:
    """`steps` with `site` as the whole cohort. None if it drops out, or has nobody to train on."""
    total: Any = None
    while total is None or total.sites:
        try:
            ask = steps.send(total)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        except ConfideError:
            break
        total = yield Ask(f"own {ask.phase}", ask.query, site)
    return None


def own_phases(phases: Mapping[str, Phase]) -> dict[str, Phase]:
    """These phases as `alone` asks under them."""
    return {f"own {name}": replace(phase, alone=True) for name, phase in phases.items()}
