"""The interface of a federated training method."""

from collections.abc import Callable
from dataclasses import dataclass

from confide.federation.steps import Plan, Steps
from confide.kernel.schedule import Phase
from confide.learning.federating.rounds import Rounds
from confide.learning.federating.start import Start
from confide.study import Study

TRAINING_SHARE = 0.8


@dataclass(frozen=True)
class Method:
    """A federated training method.

    Args:
        phase: The releases that its rounds make.
        train: The lead's steps. They must repeat exactly, given the plan's seed and the sites' totals.
        check: Raises ConfideError for settings that it cannot use.
        keys: The keys of `[training]` that it takes beyond those common to all methods.
        label: Its name in the report, after "trained by".
    """

    phase: Callable[[Study], Phase]
    train: Callable[[Plan, Start, Rounds], Steps[None]]
    check: Callable[[Study], None]
    keys: tuple[str, ...] = ()
    label: str = ""
